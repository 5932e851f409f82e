/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The verbs transport's packets, completions and sleep. struct transport has the threading rules.
 */

#include <poll.h>
#include <sys/eventfd.h>

#include "engine.h"
#include "verbs.h"

#define COMPLETIONS_PER_POLL 32
/* An idle peer is probed about once in this many watches, since only silence shows its death. */
#define WATCHES_PER_PROBE 20

/* A completion names a buffer: the works' come first, and then those for receiving. */
int
tmsg_verbs_post_receive(struct verbs *verbs, unsigned int nic, unsigned int index)
{
	struct ibv_sge buffer = { (uintptr_t)verbs->buffers + (size_t)index * VERBS_BUFFER_SIZE,
				  sizeof(struct header) + VERBS_MAX_PAYLOAD,
				  verbs->buffers_region->mrs[nic]->lkey };
	struct ibv_recv_wr wr = { .wr_id = index, .sg_list = &buffer, .num_sge = 1 }, *bad;

	return -ibv_post_srq_recv(verbs->nics[nic].srq, &wr, &bad);
}

struct work *
tmsg_work_take(struct verbs *verbs, int peer, unsigned int most)
{
	struct work *work = SLIST_FIRST(&verbs->free_works);
	unsigned int held = verbs->peers[peer].in_flight;

	if (work == NULL || held >= most ||
	    (held > 0 && verbs->in_flight >= VERBS_WORKS - VERBS_FIRST_WORKS))
		return NULL;
	SLIST_REMOVE_HEAD(&verbs->free_works, link);
	verbs->in_flight++;
	verbs->peers[peer].in_flight++;
	*work = (struct work){ .buffer = work->buffer, .peer = peer };
	return work;
}

static void
note_failure(struct verbs *verbs, int peer, int status)
{
	if (verbs->peers[peer].failure == 0) {
		verbs->peers[peer].failure = status;
		verbs->failures = true;
	}
}

static void
end_work(struct verbs *verbs, struct work *work, int status)
{
	if (status != 0)
		note_failure(verbs, work->peer, status);
	else if (work->copy_to != NULL)
		memcpy(work->copy_to, work->buffer, work->length);
	if (work->request != NULL) {
		work->request->pieces--;
		work->request->broken |= status != 0;
	}
	if (work->flushing != NULL)
		work->flushing->reads--;
	verbs->in_flight--;
	verbs->peers[work->peer].in_flight--;
	SLIST_INSERT_HEAD(&verbs->free_works, work, link);
}

void
tmsg_work_post(struct tack_msg *msg, struct work *work, unsigned int lane, struct ibv_send_wr *wr)
{
	struct verbs *verbs = msg->link;
	struct ibv_send_wr *bad;

	wr->wr_id = work - verbs->works;
	msg->engine.stats.nic_bytes[lane % verbs->nic_count] += work->length;
	if (ibv_post_send(verbs->peers[work->peer].lanes[lane], wr, &bad) != 0)
		end_work(verbs, work, -EIO);
}

static bool
verbs_send(struct tack_msg *msg, int peer, struct header header, const void *payload, size_t size)
{
	struct verbs *verbs = msg->link;
	struct work *work = tmsg_work_take(verbs, peer, VERBS_PEER_WORKS);
	unsigned int lane = verbs->peers[peer].packet_lane;
	struct ibv_sge packet;
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .sg_list = &packet, .num_sge = 1 };

	if (work == NULL)
		return false;
	memcpy(work->buffer, &header, sizeof(header));
	copy_bytes(work->buffer + sizeof(header), payload, size);
	work->length = sizeof(header) + size;
	if (work->length <= verbs->peers[peer].max_inline)
		wr.send_flags = IBV_SEND_INLINE;
	packet = (struct ibv_sge){ (uintptr_t)work->buffer, work->length,
				   verbs->buffers_region->mrs[lane % verbs->nic_count]->lkey };
	tmsg_work_post(msg, work, lane, &wr);
	return true;
}

static int
status_of(const struct ibv_wc *wc)
{
	switch (wc->status) {
	case IBV_WC_SUCCESS:
		return 0;
	case IBV_WC_LOC_LEN_ERR:
		return -EPROTO;
	/* A NIC's refusal ends the connection, and a dying process loses its keys first. */
	case IBV_WC_REM_ACCESS_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_WR_FLUSH_ERR:
		return -ECONNRESET;
	default:
		return -EIO;
	}
}

static void
repost(struct verbs *verbs, unsigned int nic, unsigned int index, int source)
{
	/* Only a broken NIC refuses a buffer that it has just returned. */
	if (tmsg_verbs_post_receive(verbs, nic, index) != 0 && source >= 0)
		note_failure(verbs, source, -EIO);
}

/* Gives a packet to the engine and its buffer to the NIC; or else parks both, and is false. */
static bool
pass_on(struct tack_msg *msg, struct parked arrived)
{
	struct verbs *verbs = msg->link;
	struct verbs_peer *peer = &verbs->peers[arrived.packet.source];

	if (likely(!peer->parking && tmsg_packet_arrived(msg, &arrived.packet))) {
		repost(verbs, arrived.nic, arrived.index, arrived.packet.source);
		return true;
	}
	peer->parking = true;
	verbs->parked[verbs->parked_count++] = arrived;
	return false;
}

static bool
retry_parked(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;
	unsigned int count = verbs->parked_count;
	bool worked = false;

	for (unsigned int i = 0; i < count; i++)
		verbs->peers[verbs->parked[i].packet.source].parking = false;
	verbs->parked_count = 0;
	for (unsigned int i = 0; i < count; i++)
		worked |= pass_on(msg, verbs->parked[i]);
	return worked;
}

static void
received(struct tack_msg *msg, unsigned int nic, const struct ibv_wc *wc)
{
	struct verbs *verbs = msg->link;
	const char *buffer = verbs->buffers + wc->wr_id * VERBS_BUFFER_SIZE;
	struct packet packet = {
		.payload = buffer + sizeof(packet.header),
		.size = wc->byte_len - sizeof(packet.header),
		.source = tmsg_verbs_peer_of(verbs, nic, wc->qp_num),
	};

	memcpy(&packet.header, buffer, sizeof(packet.header));
	if (packet.source < 0) {
		msg->engine.stats.refused++;
	} else if (wc->status != IBV_WC_SUCCESS) {
		note_failure(verbs, packet.source, status_of(wc));
	} else if (wc->opcode != IBV_WC_RECV || packet.size > VERBS_MAX_PAYLOAD) {
		tmsg_refuse(msg, packet.source);
	} else {
		pass_on(msg, (struct parked){ packet, nic, wc->wr_id });
		return;
	}
	repost(verbs, nic, wc->wr_id, packet.source);
}

static bool
poll_nics(struct tack_msg *msg)
{
	struct ibv_wc completions[COMPLETIONS_PER_POLL];
	struct verbs *verbs = msg->link;
	bool worked = false;

	for (unsigned int nic = 0; nic < verbs->nic_count; nic++) {
		int count = ibv_poll_cq(verbs->nics[nic].cq, COMPLETIONS_PER_POLL, completions);

		for (const struct ibv_wc *wc = completions; wc < completions + MAX(count, 0);
		     wc++) {
			if (wc->wr_id < VERBS_WORKS)
				end_work(verbs, &verbs->works[wc->wr_id], status_of(wc));
			else
				received(msg, nic, wc);
		}
		for (int peer = 0; count < 0 && peer < msg->size; peer++)
			note_failure(verbs, peer, -EIO);
		worked |= count > 0;
	}
	return worked;
}

/* What a peer sent before a lane failed, its farewell too, may lie in another NIC's queue. */
static void
condemn_failed(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;
	int polls = (VERBS_WORKS + VERBS_RECEIVES) / COMPLETIONS_PER_POLL;

	while (polls-- > 0 && poll_nics(msg))
		continue;
	verbs->failures = false;
	for (int peer = 0; peer < msg->size; peer++) {
		if (verbs->peers[peer].failure != 0 && verbs->peers[peer].parking)
			verbs->failures = true;
		else if (verbs->peers[peer].failure != 0)
			tmsg_condemn(msg, peer, verbs->peers[peer].failure, true);
	}
}

static bool
verbs_poll(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;
	bool worked = unlikely(verbs->parked_count != 0) && retry_parked(msg);

	worked |= poll_nics(msg);
	if (verbs->failures)
		condemn_failed(msg);
	return tmsg_verbs_advance(msg) || worked;
}

static void
verbs_watch(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;
	int places = MAX(msg->size, WATCHES_PER_PROBE);

	for (int i = 0; i < howmany(places, WATCHES_PER_PROBE); i++) {
		struct ibv_send_wr empty_write = { .opcode = IBV_WR_RDMA_WRITE };
		int peer = verbs->next_probed = (verbs->next_probed + 1) % places;
		struct work *work;

		if (peer >= msg->size || peer == msg->rank || msg->peers[peer].status != 0 ||
		    msg->engine.closing)
			continue;
		work = tmsg_work_take(verbs, peer, 1);
		if (work != NULL)
			tmsg_work_post(msg, work, verbs->peers[peer].packet_lane, &empty_write);
	}
}

static void
verbs_disconnect(struct tack_msg *msg, int rank)
{
	struct verbs_peer *peer = &((struct verbs *)msg->link)->peers[rank];
	struct ibv_qp_attr failed = { .qp_state = IBV_QPS_ERR };

	for (unsigned int lane = 0; lane < peer->lane_count; lane++)
		ibv_modify_qp(peer->lanes[lane], &failed, IBV_QP_STATE);
	ibv_modify_qp(peer->pager_lane, &failed, IBV_QP_STATE);
}

static bool
verbs_leave(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;
	bool over = true;

	for (int rank = 0; rank < msg->size; rank++) {
		struct verbs_peer *peer = &verbs->peers[rank];

		if (rank == msg->rank || msg->peers[rank].status != 0)
			peer->told_bye = true;
		if (!peer->told_bye)
			peer->told_bye =
				verbs_send(msg, rank, header_plain(PACKET_BYE, 0, 0), NULL, 0);
		over = over && peer->told_bye && peer->in_flight == 0;
	}
	return over;
}

static void
verbs_doze(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;

	atomic_store(&verbs->asleep, 1);
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		ibv_req_notify_cq(verbs->nics[nic].cq, 0);
}

static void
verbs_sleep(struct tack_msg *msg, int timeout_ms)
{
	struct verbs *verbs = msg->link;
	struct pollfd fds[1 + TACK_MSG_MAX_NICS] = { { .fd = verbs->bell, .events = POLLIN } };
	struct ibv_cq *cq;
	eventfd_t rings;
	void *context;

	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		fds[1 + nic] = (struct pollfd){ verbs->nics[nic].channel->fd, POLLIN, 0 };
	poll(fds, 1 + verbs->nic_count, timeout_ms);
	atomic_store(&verbs->asleep, 0);
	if (fds[0].revents != 0)
		eventfd_read(verbs->bell, &rings);
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		if (fds[1 + nic].revents != 0 &&
		    ibv_get_cq_event(verbs->nics[nic].channel, &cq, &context) == 0)
			ibv_ack_cq_events(cq, 1);
}

static void
verbs_wake(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;

	if (atomic_load(&verbs->asleep) != 0 && atomic_exchange(&verbs->asleep, 0) != 0)
		eventfd_write(verbs->bell, 1);
}

const struct transport tmsg_verbs = {
	.name = "verbs",
	.max_payload = VERBS_MAX_PAYLOAD,
	.open = tmsg_verbs_open,
	.close = tmsg_verbs_close,
	.disown = tmsg_verbs_disown,
	.send = verbs_send,
	.poll = verbs_poll,
	.watch = verbs_watch,
	.disconnect = verbs_disconnect,
	.leave = verbs_leave,
	.doze = verbs_doze,
	.sleep = verbs_sleep,
	.wake = verbs_wake,
	.expose = tmsg_verbs_expose,
	.conceal = tmsg_verbs_conceal,
	.fetch = tmsg_verbs_fetch,
	.window_attach = tmsg_verbs_window_attach,
	.window_detach = tmsg_verbs_window_detach,
	.window_view = tmsg_pager_view,
	.window_flush = tmsg_verbs_window_flush,
	.window_sync = tmsg_pager_sync,
	.access = tmsg_verbs_access,
};
