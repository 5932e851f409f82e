/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The verbs transport's packets, completions and sleep. transport.h has the threading rules. */

#include <poll.h>
#include <sys/eventfd.h>

#include "verbs.h"

#define COMPLETIONS_PER_POLL 32
/* An idle peer is probed about once in this many watches, since only silence shows its death. */
#define WATCHES_PER_PROBE 20

static void
take_completion(struct endpoint *self, unsigned int nic, const struct ibv_wc *wc)
{
	struct verbs *verbs = self->state;

	if (wc->wr_id < VERBS_WORKS) {
		struct work *work = &verbs->works[wc->wr_id];
		int status = tmsg_verbs_note_status(verbs, work->peer, wc->status);

		if (status != 0 || !work->seeks_extreme || !tmsg_tunnel_retry(self, work))
			tmsg_work_end(verbs, work, status);
	} else if ((wc->wr_id & CHAIN_WORK) != 0) {
		tmsg_chain_completed(verbs, wc->wr_id, wc->status);
	} else if ((wc->wr_id & UNSIGNALED_WORK) != 0) {
		tmsg_verbs_note_status(verbs, (int)(wc->wr_id % UNSIGNALED_WORK), wc->status);
	} else {
		tmsg_verbs_received(self, nic, wc);
	}
}

static bool
poll_nics(struct endpoint *self)
{
	struct ibv_wc completions[COMPLETIONS_PER_POLL];
	struct verbs *verbs = self->state;
	bool worked = verbs->tags != NULL && tmsg_tags_poll(self);

	for (unsigned int nic = 0; nic < verbs->nic_count; nic++) {
		int count = ibv_poll_cq(verbs->nics[nic].cq, COMPLETIONS_PER_POLL, completions);

		for (int i = 0; i < count; i++)
			take_completion(self, nic, &completions[i]);
		for (int peer = 0; count < 0 && peer < self->size; peer++)
			if (verbs->peers[peer].ready)
				tmsg_verbs_note_failure(verbs, peer, -EIO);
		worked |= count > 0;
	}
	return worked;
}

/* What a peer sent before it failed or closed may still lie in a completion queue. */
static void
report_failed(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	int polls = howmany(verbs->nics[0].cq->cqe + 4 * VERBS_TAGS, COMPLETIONS_PER_POLL);

	while (polls-- > 0 && poll_nics(self))
		continue;
	verbs->failures = false;
	for (int peer = 0; peer < self->size; peer++) {
		int failure = verbs->peers[peer].failure;
		bool died = !closed_flags(verbs)[peer];

		if (failure == 0 || tmsg_peer_status(self, peer) != 0)
			continue;
		if ((verbs->peers[peer].parking && !(died && self->out_of_memory)) ||
		    (verbs->hear_out != NULL && !verbs->hear_out(self, peer, died))) {
			verbs->failures = true;
			continue;
		}
		tmsg_peer_explain(self, peer, died ? verbs->peers[peer].cause : "it has closed");
		tmsg_peer_lost(self, peer, died ? failure : -ECONNRESET, died);
	}
}

static bool
verbs_poll(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	bool worked = unlikely(verbs->parked_count != 0) && tmsg_verbs_retry_parked(self);

	worked |= poll_nics(self);
	if (verbs->failures)
		report_failed(self);
	if (verbs->chain != NULL)
		worked |= tmsg_chain_poll(self);
	return tmsg_verbs_advance(self) || worked;
}

static void
verbs_watch(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	int turns = MAX(self->size, WATCHES_PER_PROBE);

	tmsg_cache_watch(verbs->cache);
	for (int peer = 0; peer < self->size; peer++)
		if (closed_flags(verbs)[peer])
			tmsg_verbs_note_failure(verbs, peer, -ECONNRESET);
	if (verbs->failures)
		report_failed(self);
	for (int i = 0; i < howmany(turns, WATCHES_PER_PROBE); i++) {
		struct ibv_send_wr empty_write = { .opcode = IBV_WR_RDMA_WRITE };
		int peer = verbs->next_probed = (verbs->next_probed + 1) % turns;
		struct work *work;

		if (peer >= self->size || peer == self->rank || !verbs->peers[peer].ready ||
		    tmsg_peer_status(self, peer) != 0 || self->closing)
			continue;
		work = tmsg_work_take(verbs, peer, WORK_ACCESS, 1);
		if (work != NULL)
			tmsg_work_post(self, work, verbs->peers[peer].main_lane, &empty_write);
	}
}

static void
break_pair(struct ibv_qp *pair)
{
	if (pair != NULL)
		ibv_modify_qp(pair, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

static void
verbs_disconnect(struct endpoint *self, int rank)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[rank];

	for (unsigned int lane = 0; lane < peer->lane_count; lane++)
		break_pair(peer->lanes[lane]);
	break_pair(peer->packets);
	break_pair(peer->pager_lane);
	break_pair(peer->chain);
	if (verbs->tags != NULL) {
		break_pair(peer->matcher);
		tmsg_tags_disconnect(verbs);
	}
	peer->disconnected = true;
}

/* False if there is no room just now. */
static bool
list_fetches(struct endpoint *self, int rank)
{
	struct fetches *fetches = &((struct verbs *)self->state)->fetches[rank];
	__be32 contexts[REMEMBERED_FETCHES];
	struct header header;
	size_t size;

	if (fetches->made == 0 || fetches->listed)
		return true;
	size = tmsg_tag_list_fetches(fetches, &header, contexts);
	fetches->listed = tmsg_verbs_send(self, rank, header, contexts, size);
	return fetches->listed;
}

/* Once its NIC has all that we owe a peer, sets our flag there. True when that is done. */
static bool
leave_peer(struct endpoint *self, int rank)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[rank];
	struct work *work;

	if (verbs->tags != NULL && !list_fetches(self, rank))
		return false;
	if (!tmsg_verbs_signal_owed(self, rank))
		return false;
	if (!peer->told_closed && peer->owed == 0) {
		work = tmsg_work_take(verbs, rank, WORK_ACCESS, VERBS_PEER_WORKS);
		peer->told_closed = work != NULL;
		if (work != NULL)
			tmsg_work_post_flag(self, work, peer->main_lane, IBV_WR_RDMA_WRITE);
	}
	return peer->told_closed && peer->in_flight[WORK_ACCESS] == 0;
}

static bool
verbs_leave(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	bool over = true;

	for (int rank = 0; rank < self->size; rank++)
		if (rank != self->rank && verbs->peers[rank].ready &&
		    tmsg_peer_status(self, rank) == 0 && !closed_flags(verbs)[rank])
			over &= leave_peer(self, rank);
	return over;
}

static void
verbs_prepare_sleep(struct endpoint *self)
{
	struct verbs *verbs = self->state;

	atomic_store(&verbs->asleep, 1);
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		ibv_req_notify_cq(verbs->nics[nic].cq, 0);
	if (verbs->tags != NULL)
		ibv_req_notify_cq(verbs->nics[0].receive_cq, 0);
}

static void
verbs_sleep(struct endpoint *self, int timeout_ms)
{
	struct verbs *verbs = self->state;
	struct pollfd fds[1 + TACK_MSG_MAX_NICS] = { { .fd = verbs->wake_fd, .events = POLLIN } };
	struct ibv_cq *cq;
	eventfd_t rings;
	void *context;

	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		fds[1 + nic] = (struct pollfd){ verbs->nics[nic].channel->fd, POLLIN, 0 };
	poll(fds, 1 + verbs->nic_count, timeout_ms);
	atomic_store(&verbs->asleep, 0);
	if (fds[0].revents != 0)
		eventfd_read(verbs->wake_fd, &rings);
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		if (fds[1 + nic].revents != 0 &&
		    ibv_get_cq_event(verbs->nics[nic].channel, &cq, &context) == 0)
			ibv_ack_cq_events(cq, 1);
}

static void
verbs_wake(struct endpoint *self)
{
	struct verbs *verbs = self->state;

	if (atomic_load(&verbs->asleep) != 0 && atomic_exchange(&verbs->asleep, 0) != 0)
		eventfd_write(verbs->wake_fd, 1);
}

const struct transport tmsg_verbs = {
	.name = "verbs",
	.max_payload = VERBS_MAX_PAYLOAD,
	.registers = true,
	.open = tmsg_verbs_open,
	.close = tmsg_verbs_close,
	.after_fork = tmsg_verbs_after_fork,
	.send = tmsg_verbs_send,
	.poll = verbs_poll,
	.watch = verbs_watch,
	.disconnect = verbs_disconnect,
	.leave = verbs_leave,
	.prepare_sleep = verbs_prepare_sleep,
	.sleep = verbs_sleep,
	.wake = verbs_wake,
	.expose = tmsg_verbs_expose,
	.unexpose = tmsg_verbs_unexpose,
	.fetch = tmsg_verbs_fetch,
	.pin = tmsg_verbs_pin,
	.unpin = tmsg_verbs_unpin,
	.tag_add = tmsg_tags_add,
	.tag_drop = tmsg_tags_drop,
	.tag_withdraw = tmsg_tags_withdraw,
	.chain_start = tmsg_chain_start,
	.chain_excuse = tmsg_chain_excuse,
	.window_prepare = tmsg_verbs_window_prepare,
	.window_connect = tmsg_verbs_window_connect,
	.window_free = tmsg_verbs_window_free,
	.window_view = tmsg_pager_view,
	.window_flush = tmsg_verbs_window_flush,
	.window_sync = tmsg_pager_sync,
	.access = tmsg_verbs_access,
};
