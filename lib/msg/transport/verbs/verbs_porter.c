/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The queue pair for datagrams, and the thread that answers it. verbs_calls.h has the purpose. */

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "verbs_calls.h"

#define RECEIVES 64
#define SEND_PATIENCE_NS (1000 * NS_PER_MS)

struct datagram {
	struct ibv_grh route;
	struct note note;
};

struct porter {
	const struct endpoint *self;
	const struct nic *nic;
	struct ibv_comp_channel *channel;
	struct ibv_cq *received;
	struct ibv_cq *sent;
	struct ibv_qp *pair;
	struct ibv_mr *region;
	struct datagram *buffers; /* the last is for sending */
	int stop_fd;
	bool running;
	pthread_t thread;
	/* The thread's own: the latest of those who would take our silence for a death. */
	struct address askers[TACK_MSG_MAX_RANKS];
	size_t asker_count;

	pthread_mutex_t sending;
	pthread_mutex_t lock; /* for the rest */
	_Atomic unsigned int count;
	struct note inbox[TACK_MSG_MAX_RANKS]; /* the furthest of each sender */
};

#define BUFFERS_SIZE ((RECEIVES + 1) * sizeof(struct datagram))

/* Keys with the top bit are for the kernel. */
static uint32_t
key_of(const struct address *address)
{
	return address->nonce & INT32_MAX;
}

static void
post_and_await(struct porter *porter, struct ibv_send_wr *wr)
{
	uint64_t deadline = now_ns() + SEND_PATIENCE_NS;
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	while (ibv_poll_cq(porter->sent, 1, &wc) > 0)
		continue;
	if (ibv_post_send(porter->pair, wr, &bad) != 0)
		return;
	while (ibv_poll_cq(porter->sent, 1, &wc) == 0 && now_ns() < deadline)
		sched_yield();
}

void
tmsg_porter_send(struct porter *porter, const struct address *to, const struct note *note)
{
	const struct endpoint *self = porter->self;
	struct nic_info ours = { .global = self->address.global },
			theirs = { .lid = to->lid, .global = to->global };
	struct note *out = &porter->buffers[RECEIVES].note;
	struct ibv_sge bytes = { (uintptr_t)out, sizeof(*out), porter->region->lkey };
	struct ibv_send_wr wr = { .sg_list = &bytes, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_ah_attr path;

	memcpy(&theirs.gid, to->gid, sizeof(theirs.gid));
	path = tmsg_verbs_path(self->options, porter->nic, &ours, &theirs);
	wr.wr.ud.ah = ibv_create_ah(porter->nic->pd, &path);
	wr.wr.ud.remote_qpn = to->porter;
	wr.wr.ud.remote_qkey = key_of(to);
	if (wr.wr.ud.ah == NULL)
		return;
	pthread_mutex_lock(&porter->sending);
	*out = *note;
	out->from = self->address;
	out->to = to->nonce;
	post_and_await(porter, &wr);
	pthread_mutex_unlock(&porter->sending);
	ibv_destroy_ah(wr.wr.ud.ah);
}

bool
tmsg_porter_take(struct porter *porter, struct note *note)
{
	if (likely(atomic_load_explicit(&porter->count, memory_order_relaxed) == 0))
		return false;
	pthread_mutex_lock(&porter->lock);
	*note = porter->inbox[--porter->count];
	pthread_mutex_unlock(&porter->lock);
	return true;
}

static void
keep(struct porter *porter, const struct note *note)
{
	unsigned int place = 0;

	pthread_mutex_lock(&porter->lock);
	while (place < porter->count && porter->inbox[place].from.nonce != note->from.nonce)
		place++;
	if (place == porter->count && place < TACK_MSG_MAX_RANKS)
		porter->inbox[porter->count++] = *note;
	else if (place < porter->count && note->stage > porter->inbox[place].stage)
		porter->inbox[place] = *note;
	pthread_mutex_unlock(&porter->lock);
	eventfd_write(((struct verbs *)porter->self->state)->wake_fd, 1);
}

static void
acknowledge(struct porter *porter, const struct address *asker)
{
	size_t known = MIN(porter->asker_count, TACK_MSG_MAX_RANKS), place = 0;

	while (place < known && porter->askers[place].nonce != asker->nonce)
		place++;
	if (place == known)
		porter->askers[porter->asker_count++ % TACK_MSG_MAX_RANKS] = *asker;
	tmsg_porter_send(porter, asker, &(struct note){ .stage = CALL_NONE });
}

static int
post_receive(struct porter *porter, unsigned int index)
{
	struct ibv_sge buffer = { (uintptr_t)&porter->buffers[index], sizeof(struct datagram),
				  porter->region->lkey };
	struct ibv_recv_wr wr = { .wr_id = index, .sg_list = &buffer, .num_sge = 1 }, *bad;

	return ibv_post_recv(porter->pair, &wr, &bad);
}

static void
receive(struct porter *porter, const struct ibv_wc *wc)
{
	struct note note;

	/* Its queue pair has failed, and would only flush the buffer again. */
	if (wc->status != IBV_WC_SUCCESS)
		return;
	note = porter->buffers[wc->wr_id].note;
	post_receive(porter, wc->wr_id);
	if (wc->byte_len != sizeof(struct datagram) || note.to != porter->self->address.nonce)
		return;
	if (note.stage != CALL_PING)
		keep(porter, &note);
	if (note.stage == CALL_MADE || note.stage == CALL_CONNECTED || note.stage == CALL_PING)
		acknowledge(porter, &note.from);
}

static void *
serve(void *argument)
{
	struct porter *porter = argument;
	struct pollfd fds[] = { { porter->stop_fd, POLLIN, 0 },
				{ porter->channel->fd, POLLIN, 0 } };
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	pthread_setname_np(pthread_self(), "tack-msg-porter");
	while (fds[0].revents == 0 && (fds[1].revents & ~POLLIN) == 0) {
		if (ibv_get_cq_event(porter->channel, &cq, &context) == 0)
			ibv_ack_cq_events(cq, 1);
		ibv_req_notify_cq(porter->received, 0);
		while (ibv_poll_cq(porter->received, 1, &wc) > 0)
			receive(porter, &wc);
		poll(fds, 2, -1);
	}
	return NULL;
}

static int
start_pair(struct porter *porter)
{
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.port_num = porter->nic->port,
		.pkey_index = porter->self->options->pkey_index,
		.qkey = key_of(&porter->self->address),
	};
	int error = ibv_modify_qp(porter->pair, &attributes,
				  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	for (unsigned int i = 0; i < RECEIVES && error == 0; i++)
		error = post_receive(porter, i);
	attributes.qp_state = IBV_QPS_RTR;
	if (error == 0)
		error = ibv_modify_qp(porter->pair, &attributes, IBV_QP_STATE);
	attributes.qp_state = IBV_QPS_RTS;
	if (error == 0)
		error = ibv_modify_qp(porter->pair, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN);
	return -error;
}

static int
make_queues(struct porter *porter)
{
	const struct nic *nic = porter->nic;
	struct ibv_qp_init_attr attributes = {
		.cap = { .max_send_wr = 1,
			 .max_recv_wr = RECEIVES,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.qp_type = IBV_QPT_UD,
		.sq_sig_all = 1,
	};

	porter->buffers = tmsg_pages(BUFFERS_SIZE);
	if (porter->buffers != NULL)
		porter->region =
			ibv_reg_mr(nic->pd, porter->buffers, BUFFERS_SIZE, IBV_ACCESS_LOCAL_WRITE);
	if (porter->region == NULL)
		return -errno;
	porter->channel = ibv_create_comp_channel(nic->context);
	if (porter->channel != NULL && fcntl(porter->channel->fd, F_SETFL, O_NONBLOCK) == 0)
		porter->received = ibv_create_cq(nic->context, RECEIVES, NULL, porter->channel, 0);
	if (porter->received != NULL)
		porter->sent = ibv_create_cq(nic->context, RECEIVES, NULL, NULL, 0);
	attributes.send_cq = porter->sent;
	attributes.recv_cq = porter->received;
	if (porter->sent != NULL)
		porter->pair = ibv_create_qp(nic->pd, &attributes);
	return porter->pair != NULL ? start_pair(porter) : -errno;
}

int
tmsg_porter_create(struct endpoint *self, struct porter **made)
{
	struct porter *porter = calloc(1, sizeof(*porter));
	int error;

	*made = porter;
	if (porter == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot set up verbs");
	porter->self = self;
	porter->nic = ((struct verbs *)self->state)->nics;
	pthread_mutex_init(&porter->sending, NULL);
	pthread_mutex_init(&porter->lock, NULL);
	porter->stop_fd = eventfd(0, EFD_CLOEXEC);
	error = porter->stop_fd >= 0 ? make_queues(porter) : -errno;
	if (error != 0)
		return tmsg_fail_system(error, "cannot make a queue pair for datagrams");
	self->address.porter = porter->pair->qp_num;
	error = tmsg_thread_start(&porter->thread, serve, porter, -1);
	porter->running = error == 0;
	return error;
}

void
tmsg_porter_after_fork(const struct porter *porter)
{
	close(porter->channel->fd);
}

void
tmsg_porter_destroy(struct porter *porter)
{
	if (porter == NULL)
		return;
	if (porter->running) {
		eventfd_write(porter->stop_fd, 1);
		pthread_join(porter->thread, NULL);
	}
	for (size_t i = 0; i < MIN(porter->asker_count, TACK_MSG_MAX_RANKS); i++)
		tmsg_porter_send(porter, &porter->askers[i],
				 &(struct note){ .stage = CALL_REFUSED });
	if (porter->pair != NULL)
		ibv_destroy_qp(porter->pair);
	if (porter->sent != NULL)
		ibv_destroy_cq(porter->sent);
	if (porter->received != NULL)
		ibv_destroy_cq(porter->received);
	if (porter->channel != NULL)
		ibv_destroy_comp_channel(porter->channel);
	if (porter->region != NULL)
		ibv_dereg_mr(porter->region);
	if (porter->stop_fd >= 0)
		close(porter->stop_fd);
	tmsg_pages_free(porter->buffers, BUFFERS_SIZE);
	free(porter);
}
