/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Opening and closing the verbs transport. The caller's thread, while there is no engine. */

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "verbs_mlx5.h"

/* A silent peer is dead after 7 tries of 4.096 us << 17, or 3.8 s. A busy one is tried for ever. */
#define ACK_TIMEOUT 17
#define RETRIES 6 /* Soft-RoCE takes 7 to mean for ever */
#define RETRY_FOR_EVER 7
#define RNR_TIMER 12 /* 0.64 ms */
#define HOP_LIMIT 64

static int
prepare_buffers(struct verbs *verbs, struct verbs_hello *hello)
{
	verbs->buffers = tmsg_pages(verbs_buffers_size(verbs));
	if (verbs->buffers != NULL)
		verbs->buffers_region = tmsg_region_create(
			verbs, verbs->buffers, verbs_buffers_size(verbs), IBV_ACCESS_LOCAL_WRITE);
	if (verbs->buffers_region != NULL)
		verbs->flags_region = tmsg_region_create(
			verbs, (char *)closed_flags(verbs), TACK_MSG_MAX_RANKS,
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	if (verbs->flags_region == NULL)
		return tmsg_fail_system(-errno, "cannot register packet buffers (see ulimit -l)");
	hello->flags_address = (uintptr_t)verbs->flags_region->mrs[0]->addr;
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		hello->nics[nic].flags_key = verbs->flags_region->mrs[nic]->rkey;
	for (int i = 0; i < VERBS_WORKS; i++) {
		verbs->works[i].buffer = verbs->buffers + i * VERBS_BUFFER_SIZE;
		SLIST_INSERT_HEAD(&verbs->free_works, &verbs->works[i], entry);
	}
	return 0;
}

/* What the options ask for, as far as the first NIC has it. */
static unsigned int
offer_offloads(struct endpoint *self, struct verbs_hello *hello)
{
	const struct verbs *verbs = self->state;
	unsigned int offloads = 0;

	/* Linux reports atomics only if they keep words in the host's byte order. */
	if (self->options->card_atomics && hello->nics[0].atomics)
		offloads |= TACK_MSG_CARD_ATOMICS;
	if (self->options->card_waits)
		offloads |= TACK_MSG_CARD_WAITS;
	if (offloads != 0)
		offloads &= tmsg_mlx5_offloads(&verbs->nics[0]);
	if ((offloads & TACK_MSG_CARD_WAITS) != 0 && !tmsg_chain_create(self, hello))
		offloads &= ~TACK_MSG_CARD_WAITS;
	if (self->options->card_tags && tmsg_tags_create(self))
		offloads |= TACK_MSG_CARD_TAGS;
	return offloads;
}

/* Follows the ranks' agreement on the offloads. */
static int
prepare_queues(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	int error;

	if ((self->offloads & TACK_MSG_CARD_TAGS) == 0)
		tmsg_tags_destroy(verbs);
	if ((self->offloads & TACK_MSG_CARD_WAITS) == 0)
		tmsg_chain_destroy(verbs);
	error = tmsg_nics_make_queues(self);
	for (unsigned int i = 0; i < verbs->nic_count * VERBS_RECEIVES && error == 0; i++) {
		error = tmsg_verbs_post_receive(verbs, i / VERBS_RECEIVES, VERBS_WORKS + i);
		if (error != 0)
			tmsg_fail_system(error, "cannot post receive buffers");
	}
	return error;
}

static int
prepare(struct endpoint *self, unsigned int links, struct verbs_hello *hello)
{
	struct verbs *verbs = self->state;
	int error = tmsg_nics_open(self, links, hello);

	if (error != 0)
		return error;
	verbs->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (verbs->wake_fd >= 0)
		verbs->pager_cq =
			ibv_create_cq(verbs->nics[0].context, VERBS_PEER_WORKS, NULL, NULL, 0);
	if (verbs->pager_cq != NULL)
		verbs->pager = tmsg_pager_create(self);
	if (verbs->pager != NULL)
		verbs->cache = tmsg_cache_create(self);
	if (verbs->cache == NULL)
		return tmsg_fail_system(-errno, "cannot set up verbs");
	if (!self->alone)
		self->offloads = hello->offloads = offer_offloads(self, hello);
	return prepare_buffers(verbs, hello);
}

/* Returns the most lanes that any two ranks have. */
static int
exchange_nics(struct endpoint *self, const struct verbs_hello *mine)
{
	struct verbs_hello *hellos = calloc(self->size, sizeof(*hellos));
	struct verbs *verbs = self->state;
	int most = hellos != NULL ? tmsg_wireup_gather(self->wireup, mine, sizeof(*mine), hellos)
				  : tmsg_fail_system(-ENOMEM, "cannot set up verbs");

	for (int rank = 0; hellos != NULL && rank < self->size && most >= 0; rank++) {
		struct verbs_peer *peer = &verbs->peers[rank];

		if (hellos[rank].nic_count < 1 || hellos[rank].nic_count > TACK_MSG_MAX_NICS) {
			most = tmsg_fail(-EPROTO, "rank %d describes its NICs wrongly", rank);
			break;
		}
		peer->hello = hellos[rank];
		peer->ready = true;
		peer->our_rank = self->rank;
		peer->lane_count = MAX(verbs->nic_count, peer->hello.nic_count);
		TAILQ_INIT(&peer->transfers);
		self->has_atomics &= peer->hello.nics[0].atomics != 0;
		self->offloads &= peer->hello.offloads;
		most = MAX(most, (int)peer->lane_count);
	}
	free(hellos);
	return most;
}

static struct ibv_qp *
create_pair(const struct nic *nic, struct ibv_cq *cq, uint32_t max_inline, bool signal_all)
{
	struct ibv_qp_init_attr attributes = {
		.send_cq = cq,
		.recv_cq = nic->receive_cq,
		.srq = nic->srq,
		.cap = { .max_send_wr = VERBS_PEER_WORKS,
			 .max_send_sge = 1,
			 .max_inline_data = max_inline },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = signal_all,
	};

	return ibv_create_qp(nic->pd, &attributes);
}

/* Verbs has no way to ask how much a NIC takes inline, but to try. */
static struct ibv_qp *
create_packet_pair(struct verbs *verbs, const struct nic *nic)
{
	struct ibv_qp *pair;

	while ((pair = create_pair(nic, nic->cq, verbs->max_inline, false)) == NULL &&
	       verbs->max_inline != 0)
		verbs->max_inline =
			verbs->max_inline > sizeof(struct header) ? verbs->max_inline / 2 : 0;
	return pair;
}

/* Linux lets a card fetch only through a queue pair that has no send queue. */
static int
create_matcher(struct verbs *verbs, int rank, uint32_t *row)
{
	const struct nic *nic = &verbs->nics[0];
	struct verbs_peer *peer = &verbs->peers[rank];
	struct ibv_qp_init_attr attributes = {
		.send_cq = nic->receive_cq,
		.recv_cq = nic->receive_cq,
		.srq = nic->srq,
		.qp_type = IBV_QPT_RC,
	};

	peer->matcher = ibv_create_qp(nic->pd, &attributes);
	if (peer->matcher == NULL)
		return -errno;
	row[ROW_MATCHER] = peer->matcher->qp_num;
	tmsg_verbs_name(verbs, 0, peer->matcher, rank);
	return 0;
}

static bool
is_partner(const struct endpoint *self, int rank)
{
	for (int i = 0; i < self->partner_count; i++)
		if (self->partners[i] == rank)
			return true;
	return false;
}

int
tmsg_verbs_create_lanes(struct endpoint *self, int rank, uint32_t *row)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[rank];
	unsigned int main_nic;

	/* One list must see all messages, so with card_tags the first NIC has them. */
	if (verbs->tags == NULL && !self->alone)
		peer->main_lane =
			tack_topo_deal(TACK_TOPO_ROUND_ROBIN, self->rank, rank, peer->lane_count);
	main_nic = peer->main_lane % verbs->nic_count;
	if (!self->alone) {
		peer->pager_lane = create_pair(&verbs->nics[0], verbs->pager_cq, 0, true);
		if (peer->pager_lane == NULL)
			return -errno;
		row[ROW_PAGER] = peer->pager_lane->qp_num;
	}
	/* Once packets flow, all queue pairs must take as much inline. */
	peer->packets = self->alone && rank != self->rank
				? create_pair(&verbs->nics[main_nic], verbs->nics[main_nic].cq,
					      verbs->max_inline, false)
				: create_packet_pair(verbs, &verbs->nics[main_nic]);
	if (peer->packets == NULL)
		return -errno;
	row[ROW_PACKETS] = peer->packets->qp_num;
	tmsg_verbs_name(verbs, main_nic, peer->packets, rank);
	for (unsigned int lane = 0; lane < peer->lane_count; lane++) {
		const struct nic *nic = &verbs->nics[lane % verbs->nic_count];

		if (lane == 0 && (self->offloads & TACK_MSG_CARD_ATOMICS) != 0)
			peer->lanes[lane] = tmsg_mlx5_create_pair(nic, VERBS_PEER_WORKS, true);
		else
			peer->lanes[lane] = create_pair(nic, nic->cq, 0, true);
		if (peer->lanes[lane] == NULL)
			return -errno;
		row[ROW_LANES + lane] = peer->lanes[lane]->qp_num;
	}
	if (verbs->chain != NULL && is_partner(self, rank)) {
		peer->chain = tmsg_mlx5_create_pair(&verbs->nics[0], CHAIN_DEPTH, false);
		if (peer->chain == NULL)
			return -errno;
		row[ROW_CHAIN] = peer->chain->qp_num;
	}
	return verbs->tags != NULL ? create_matcher(verbs, rank, row) : 0;
}

void
tmsg_verbs_destroy_lanes(struct verbs_peer *peer)
{
	for (int lane = 0; lane < TACK_MSG_MAX_NICS && peer->lanes[lane] != NULL; lane++)
		ibv_destroy_qp(peer->lanes[lane]);
	if (peer->packets != NULL)
		ibv_destroy_qp(peer->packets);
	if (peer->matcher != NULL)
		ibv_destroy_qp(peer->matcher);
	if (peer->chain != NULL)
		ibv_destroy_qp(peer->chain);
	if (peer->pager_lane != NULL)
		ibv_destroy_qp(peer->pager_lane);
}

struct ibv_ah_attr
tmsg_verbs_path(const struct options *options, const struct nic *nic, const struct nic_info *ours,
		const struct nic_info *theirs)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = theirs->gid,
			 .sgid_index = nic->gid_index,
			 .hop_limit = HOP_LIMIT,
			 .traffic_class = options->traffic_class },
		.dlid = theirs->lid,
		.sl = options->service_level,
		.is_global = ours->global || theirs->global,
		.port_num = nic->port,
	};
}

static int
connect_lane(const struct options *options, struct ibv_qp *qp, const struct nic *nic,
	     const struct nic_info *ours, const struct nic_info *theirs, uint32_t number)
{
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.port_num = nic->port,
		.pkey_index = options->pkey_index,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
				   (ours->atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
		.path_mtu = MIN(ours->mtu, theirs->mtu),
		.dest_qp_num = number,
		.max_rd_atomic = MIN(ours->reads, theirs->reads),
		.max_dest_rd_atomic = MIN(ours->reads, theirs->reads),
		.min_rnr_timer = RNR_TIMER,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
		.rnr_retry = RETRY_FOR_EVER,
		.ah_attr = tmsg_verbs_path(options, nic, ours, theirs),
	};
	int error =
		ibv_modify_qp(qp, &attributes,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

	attributes.qp_state = IBV_QPS_RTR;
	if (error == 0)
		error = ibv_modify_qp(qp, &attributes,
				      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					      IBV_QP_MIN_RNR_TIMER);
	attributes.qp_state = IBV_QPS_RTS;
	if (error == 0)
		error = ibv_modify_qp(qp, &attributes,
				      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					      IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					      IBV_QP_MAX_QP_RD_ATOMIC);
	return -error;
}

static int
check_links(const struct endpoint *self, int rank)
{
	const struct verbs *verbs = self->state;
	const struct verbs_hello *ours = &verbs->peers[self->rank].hello,
				 *theirs = &verbs->peers[rank].hello;

	for (unsigned int lane = 0; lane < verbs->peers[rank].lane_count; lane++) {
		unsigned int nic = lane % verbs->nic_count, link = ours->nics[nic].link;

		if (link != theirs->nics[lane % theirs->nic_count].link)
			return tmsg_fail(
				-ENETUNREACH,
				"%s is on %s, and rank %d's NIC is not; name NICs of one link "
				"layer with allow= or group=",
				verbs->nics[nic].name,
				link == TACK_TOPO_LINK_ETHERNET ? "Ethernet" : "InfiniBand", rank);
	}
	return 0;
}

int
tmsg_verbs_connect_peer(struct endpoint *self, int rank, const uint32_t *row)
{
	struct verbs *verbs = self->state;
	const struct verbs_peer *peer = &verbs->peers[rank];
	const struct nic_info *ours = verbs->peers[self->rank].hello.nics,
			      *theirs = peer->hello.nics;
	char what[sizeof("cannot connect to rank -2147483648")];
	int error = check_links(self, rank);

	if (error != 0)
		return error;
	if (peer->pager_lane != NULL)
		error = connect_lane(self->options, peer->pager_lane, verbs->nics, ours, theirs,
				     row[ROW_PAGER]);
	for (unsigned int lane = 0; lane < peer->lane_count && error == 0; lane++) {
		const struct nic_info *far = &theirs[lane % peer->hello.nic_count];
		unsigned int nic = lane % verbs->nic_count;

		error = connect_lane(self->options, peer->lanes[lane], &verbs->nics[nic],
				     &ours[nic], far, row[ROW_LANES + lane]);
		if (error == 0 && lane == peer->main_lane)
			error = connect_lane(self->options, peer->packets, &verbs->nics[nic],
					     &ours[nic], far,
					     row[verbs->tags != NULL ? ROW_MATCHER : ROW_PACKETS]);
	}
	if (error == 0 && verbs->tags != NULL)
		error = connect_lane(self->options, peer->matcher, verbs->nics, ours, theirs,
				     row[ROW_PACKETS]);
	if (error == 0 && peer->chain != NULL)
		error = connect_lane(self->options, peer->chain, verbs->nics, ours, theirs,
				     row[ROW_CHAIN]);
	snprintf(what, sizeof(what), "cannot connect to rank %d", rank);
	return error == 0 ? 0 : tmsg_fail_system(error, what);
}

static int
connect_all(struct endpoint *self, size_t lanes)
{
	size_t row = ROW_LANES + lanes, table = self->size * row;
	uint32_t *mine = calloc((1 + self->size) * table, sizeof(*mine));
	struct verbs *verbs = self->state;
	int error;

	verbs->names = calloc(2 * (size_t)most_peers(self), sizeof(*verbs->names));
	if (mine == NULL || verbs->names == NULL) {
		free(mine);
		return tmsg_fail_system(-ENOMEM, "cannot set up verbs");
	}
	error = prepare_queues(self);
	for (int rank = 0; rank < self->size && error == 0; rank++) {
		error = tmsg_verbs_create_lanes(self, rank, mine + rank * row);
		if (error != 0)
			tmsg_fail_system(error, "cannot create a queue pair");
	}
	tmsg_verbs_sort_names(verbs);
	tmsg_verbs_init_inlining(self);
	error = tmsg_wireup_agree(self->wireup, error);
	if (error == 0)
		error = tmsg_wireup_gather(self->wireup, mine, table * sizeof(*mine), mine + table);
	if (error == 0) {
		for (int rank = 0; rank < self->size && error == 0; rank++)
			error = tmsg_verbs_connect_peer(
				self, rank, mine + (1 + rank) * table + self->rank * row);
		error = tmsg_wireup_agree(self->wireup, error);
	}
	free(mine);
	return error;
}

static int
set_up(struct endpoint *self)
{
	struct verbs_hello hello = { 0 };
	int links = tmsg_nics_choose(self), error, lanes;

	if (links < 0)
		return links;
	error = tmsg_wireup_agree(self->wireup, prepare(self, links, &hello));
	if (error != 0)
		return error;
	lanes = exchange_nics(self, &hello);
	return lanes < 0 ? lanes : connect_all(self, lanes);
}

int
tmsg_verbs_open(struct endpoint *self)
{
	struct verbs *verbs =
		calloc(1, sizeof(*verbs) + most_peers(self) * sizeof(verbs->peers[0]));

	if (verbs == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot set up verbs");
	verbs->wake_fd = -1;
	verbs->max_inline = VERBS_MAX_INLINE;
	self->has_atomics = true;
	verbs->next_probed = self->rank;
	self->state = verbs;
	tmsg_verbs_allow_fork();
	return tmsg_verbs_map_privately(self, set_up);
}

void
tmsg_verbs_close(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	struct region *region;

	tmsg_pager_destroy(verbs->pager);
	for (int rank = 0; rank < self->size; rank++)
		tmsg_verbs_destroy_lanes(&verbs->peers[rank]);
	while ((region = LIST_FIRST(&verbs->regions)) != NULL) {
		LIST_REMOVE(region, entry);
		tmsg_region_destroy(region);
	}
	tmsg_cache_destroy(verbs->cache);
	tmsg_region_destroy(verbs->flags_region);
	tmsg_region_destroy(verbs->buffers_region);
	if (verbs->pager_cq != NULL)
		ibv_destroy_cq(verbs->pager_cq);
	tmsg_tags_destroy(verbs);
	tmsg_chain_destroy(verbs);
	tmsg_nics_close(verbs);
	tmsg_pages_free(verbs->buffers, verbs_buffers_size(verbs));
	if (verbs->wake_fd >= 0)
		close(verbs->wake_fd);
	free(verbs->names);
	free(verbs);
}
