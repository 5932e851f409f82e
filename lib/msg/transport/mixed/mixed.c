/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The transport of a context that is alone, and of a job on several hosts: shared memory, for the
 * peers whose memory it can open, and verbs for the others. It sleeps on a descriptor. transport.h
 * has the threading rules.
 *
 * A job's windows need nothing of their owners, and their atomics must all go through one NIC. So
 * its ranks are joined by verbs from the start, neighbours too.
 */

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "shm/shm_poll.h"
#include "verbs/verbs_calls.h"

/* Where a context waits. */
struct lobby {
	int events; /* an epoll set of the rest */
	int bell[2];
	int alarm;
	char why_no_verbs[256];
};

static uint64_t
name_namespace(const char *path)
{
	struct stat file;

	return stat(path, &file) == 0 ? file.st_ino : 0;
}

/* Neighbours share all these facts. Nobody can open a process that is not dumpable, so it has none.
 */
static uint64_t
name_host(const struct options *options)
{
	struct {
		char host[HOST_ID_SIZE];
		uint64_t user;
		uint64_t users;
		uint64_t pids;
		uint64_t option;
	} facts = { .user = geteuid(),
		    .users = name_namespace("/proc/thread-self/ns/user"),
		    .pids = name_namespace("/proc/thread-self/ns/pid"),
		    .option = options->host };
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	if (options->transport == TRANSPORT_VERBS || prctl(PR_GET_DUMPABLE) != 1)
		return tmsg_nonce();
	tmsg_identify_host(facts.host);
	for (size_t i = 0; i < sizeof(facts); i++)
		hash = (hash ^ ((const uint8_t *)&facts)[i]) * UINT64_C(0x100000001b3);
	return hash;
}

static int
listen_to(const struct lobby *lobby, int fd)
{
	struct epoll_event readable = { .events = EPOLLIN };

	if (fd < 0 || epoll_ctl(lobby->events, EPOLL_CTL_ADD, fd, &readable) != 0)
		return tmsg_fail_system(-errno, "cannot make a descriptor to wait on");
	return 0;
}

static int
open_lobby(struct endpoint *self)
{
	struct lobby *lobby = malloc(sizeof(*lobby));
	int error;

	if (lobby == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot open a context");
	*lobby = (struct lobby){ .events = epoll_create1(EPOLL_CLOEXEC),
				 .bell = { -1, -1 },
				 .alarm = -1 };
	self->lobby = lobby;
	if (lobby->events < 0 || pipe2(lobby->bell, O_CLOEXEC | O_NONBLOCK) != 0)
		return listen_to(lobby, -1);
	lobby->alarm = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	error = listen_to(lobby, lobby->alarm);
	return error != 0 ? error : listen_to(lobby, lobby->bell[0]);
}

static bool
has_verbs(const struct endpoint *self)
{
	return self->state != NULL;
}

static const struct transport *
verbs_of(const struct endpoint *self)
{
	return self->alone ? &tmsg_calls : &tmsg_verbs;
}

static bool
is_neighbour(const struct endpoint *self, int peer)
{
	return self->shm->peers[peer].info != NULL;
}

static int
listen_to_verbs(const struct endpoint *self)
{
	const struct verbs *verbs = self->state;
	int error = listen_to(self->lobby, verbs->wake_fd);

	for (unsigned int nic = 0; error == 0 && nic < verbs->nic_count; nic++)
		error = listen_to(self->lobby, verbs->nics[nic].channel->fd);
	return error;
}

static int
start_verbs(struct endpoint *self)
{
	int error, count = 0;
	struct ibv_device **devices;

	if (self->options->transport == TRANSPORT_SHM)
		return tmsg_fail(-ENETUNREACH, "transport=shm is set");
	/* This is much quicker than the survey of the host's topology. */
	devices = ibv_get_device_list(&count);
	if (devices != NULL)
		ibv_free_device_list(devices);
	if (count <= 0)
		return tmsg_fail(-ENODEV, "this host has no RDMA NIC");
	error = tmsg_calls.open(self);
	return error != 0 ? error : listen_to_verbs(self);
}

/* Neighbours need no NIC, so a failure is kept for the first peer that does. */
static int
open_verbs(struct endpoint *self)
{
	int error = start_verbs(self);

	if (error == 0 || self->options->transport == TRANSPORT_VERBS)
		return error;
	snprintf(self->lobby->why_no_verbs, sizeof(self->lobby->why_no_verbs), "%s",
		 tack_msg_error());
	if (has_verbs(self))
		tmsg_calls.close(self);
	return 0;
}

static int
open_home(struct endpoint *self)
{
	int error = tmsg_shm_create(self);

	self->address = (struct address){
		.nonce = tmsg_nonce(),
		.host = name_host(self->options),
		.budget = self->options->unexpected,
		.version = WIRE_VERSION,
	};
	if (error == 0)
		error = open_lobby(self);
	if (error == 0)
		error = tmsg_shm_home_open(self, self->lobby->bell[0]);
	if (error != 0)
		return error;
	return tmsg_shm_take_lock(self, self->shm->home_fd,
				  (struct rank_info *)self->shm->region.base);
}

static void
close_home(struct endpoint *self)
{
	struct lobby *lobby = self->lobby;

	if (self->shm != NULL) {
		tmsg_shm_home_close(self);
		tmsg_shm.close(self);
	}
	if (lobby != NULL)
		tack_shm_fds_close(&(struct tack_shm_fds){
			4, { lobby->events, lobby->bell[0], lobby->bell[1], lobby->alarm } });
	free(lobby);
	self->shm = NULL;
	self->lobby = NULL;
}

static int
open_alone(struct endpoint *self)
{
	int error = open_home(self);

	if (error == 0)
		error = tmsg_shm_home_visit(self, &self->address);
	if (error == 0 && self->shm->peers[0].writer.ring == NULL)
		return tmsg_fail(-ENOENT, "/proc does not show this process");
	return error != 0 ? error : open_verbs(self);
}

static bool
any_are_neighbours(const struct address *addresses, int count)
{
	for (int rank = 0; rank < count; rank++)
		for (int other = 0; other < rank; other++)
			if (addresses[rank].host == addresses[other].host)
				return true;
	return false;
}

/* Collective, and the same on all ranks: whether each has opened its neighbours' memory. */
static bool
meet_neighbours(struct endpoint *self, struct address *addresses)
{
	int error = open_home(self);

	if (tmsg_wireup_agree(self->wireup, error != 0 ? error : listen_to_verbs(self)) != 0 ||
	    tmsg_wireup_gather(self->wireup, &self->address, sizeof(*addresses), addresses) != 0 ||
	    !any_are_neighbours(addresses, self->size))
		return false;
	for (int rank = 0; rank < self->size && error == 0; rank++)
		if (addresses[rank].host == self->address.host)
			error = tmsg_shm_home_enter(self, rank, &addresses[rank]);
	return tmsg_wireup_agree(self->wireup, error) == 0;
}

static bool
hear_out(struct endpoint *self, int peer, bool died)
{
	return !is_neighbour(self, peer) || tmsg_shm_hear_out(self, peer, died);
}

/* Verbs alone will do, and must if cards are to see all messages. */
static int
open_job(struct endpoint *self)
{
	struct address addresses[TACK_MSG_MAX_RANKS] = { 0 };
	int error = tmsg_verbs.open(self);

	if (error != 0)
		return error;
	if (self->offloads == 0 && meet_neighbours(self, addresses))
		((struct verbs *)self->state)->hear_out = hear_out;
	else
		close_home(self);
	for (int rank = 0; rank < self->size; rank++)
		tmsg_peer_name(self, rank, &addresses[rank],
			       self->shm != NULL && is_neighbour(self, rank) ? RING_MAX_PAYLOAD
									     : VERBS_MAX_PAYLOAD);
	/* A rank that has died meanwhile, or a time-out, is a failure after all. */
	return tmsg_wireup_agree(self->wireup, 0);
}

static int
mixed_open(struct endpoint *self)
{
	return self->alone ? open_alone(self) : open_job(self);
}

static void
mixed_close(struct endpoint *self)
{
	if (has_verbs(self))
		verbs_of(self)->close(self);
	close_home(self);
}

const struct transport *
tmsg_mixed_transport(const struct endpoint *self, int peer)
{
	return is_neighbour(self, peer) ? &tmsg_shm : &tmsg_verbs;
}

static void
mixed_after_fork(struct endpoint *self)
{
	tmsg_shm.after_fork(self);
	if (has_verbs(self))
		verbs_of(self)->after_fork(self);
}

int
tmsg_alone_add(struct endpoint *self, const struct address *address)
{
	if (address->version != WIRE_VERSION)
		return tmsg_fail(-EPROTO, "that is no address, or one of another version");
	if (address->budget != self->address.budget)
		return tmsg_fail(-EINVAL, "the peer has another unexpected= option");
	if (address->host == self->address.host)
		return tmsg_shm_home_visit(self, address);
	if (!has_verbs(self))
		return tmsg_fail(-ENETUNREACH, NO_NEIGHBOUR ", and %s", self->lobby->why_no_verbs);
	return tmsg_calls_add(self, address);
}

static bool
mixed_send(struct endpoint *self, int peer, struct header header, const void *payload, size_t size)
{
	if (is_neighbour(self, peer))
		return tmsg_shm_send(self, peer, header, payload, size);
	return verbs_of(self)->send(self, peer, header, payload, size);
}

static bool
mixed_poll(struct endpoint *self)
{
	bool worked;

	if (!has_verbs(self))
		return tmsg_shm_poll(self);
	worked = tmsg_shm_poll(self);
	return verbs_of(self)->poll(self) || worked;
}

static void
mixed_watch(struct endpoint *self)
{
	tmsg_shm.watch(self);
	if (has_verbs(self))
		verbs_of(self)->watch(self);
}

static void
mixed_disconnect(struct endpoint *self, int peer)
{
	if (is_neighbour(self, peer))
		tmsg_shm.disconnect(self, peer);
	if (!is_neighbour(self, peer) || !self->alone)
		verbs_of(self)->disconnect(self, peer);
}

static bool
mixed_forget(struct endpoint *self, int peer)
{
	return is_neighbour(self, peer) ? tmsg_shm_home_forget(self, peer)
					: tmsg_calls_forget(self, peer);
}

static bool
mixed_leave(struct endpoint *self)
{
	/* A neighbour who saw us closed would break the queue pairs on which we are to tell it. */
	if (!self->alone && !tmsg_verbs.leave(self))
		return false;
	tmsg_shm_home_leave(self);
	return tmsg_shm.leave(self) && (!has_verbs(self) || verbs_of(self)->leave(self));
}

static void
mixed_prepare_sleep(struct endpoint *self)
{
	tmsg_shm.prepare_sleep(self);
	if (has_verbs(self))
		tmsg_verbs.prepare_sleep(self);
}

int
tmsg_alone_descriptor(const struct endpoint *self)
{
	return self->lobby->events;
}

void
tmsg_alone_set_alarm(struct endpoint *self, int timeout_ms)
{
	struct itimerspec once = { .it_value = { timeout_ms / 1000,
						 timeout_ms % 1000 * NS_PER_MS } };

	timerfd_settime(self->lobby->alarm, 0, &once, NULL);
}

static void
mixed_sleep(struct endpoint *self, int timeout_ms)
{
	struct lobby *lobby = self->lobby;
	bool woken = poll(&(struct pollfd){ lobby->events, POLLIN, 0 }, 1, timeout_ms) > 0;
	char rings[64];

	tmsg_shm.sleep(self, 0);
	if (has_verbs(self))
		tmsg_verbs.sleep(self, 0);
	if (!woken)
		return;
	while (read(lobby->bell[0], rings, sizeof(rings)) == sizeof(rings))
		continue;
	tmsg_alone_set_alarm(self, 0);
}

static void
mixed_wake(struct endpoint *self)
{
	tmsg_verbs.wake(self);
}

static void
mixed_expose(struct endpoint *self, struct transfer *send)
{
	/* A short payload is not worth a registration. */
	if (is_neighbour(self, send->peer) || send->length > TACK_MSG_MAX_INJECT)
		tmsg_mixed_transport(self, send->peer)->expose(self, send);
}

static void
mixed_unexpose(struct endpoint *self, struct transfer *send)
{
	tmsg_mixed_transport(self, send->peer)->unexpose(self, send);
}

static void
mixed_fetch(struct endpoint *self, struct transfer *receive)
{
	tmsg_mixed_transport(self, receive->peer)->fetch(self, receive);
}

static bool
mixed_help(struct endpoint *self, struct transfer *send, const struct packet *packet)
{
	return is_neighbour(self, send->peer) && tmsg_shm_help(self, send, packet);
}

static int
mixed_pin(struct endpoint *self, void *buffer, size_t length)
{
	return has_verbs(self) ? tmsg_verbs.pin(self, buffer, length) : 0;
}

static int
mixed_unpin(struct endpoint *self, void *buffer)
{
	return has_verbs(self) ? tmsg_verbs.unpin(self, buffer) : 0;
}

const struct transport tmsg_mixed = {
	.name = "shm",
	.max_payload = RING_MAX_PAYLOAD,
	.open = mixed_open,
	.close = mixed_close,
	.after_fork = mixed_after_fork,
	.send = mixed_send,
	.poll = mixed_poll,
	.watch = mixed_watch,
	.disconnect = mixed_disconnect,
	.forget = mixed_forget,
	.leave = mixed_leave,
	.prepare_sleep = mixed_prepare_sleep,
	.sleep = mixed_sleep,
	.wake = mixed_wake,
	.expose = mixed_expose,
	.unexpose = mixed_unexpose,
	.fetch = mixed_fetch,
	.help = mixed_help,
	.pin = mixed_pin,
	.unpin = mixed_unpin,
	.window_prepare = tmsg_verbs_window_prepare,
	.window_connect = tmsg_verbs_window_connect,
	.window_free = tmsg_verbs_window_free,
	.window_view = tmsg_pager_view,
	.window_flush = tmsg_verbs_window_flush,
	.window_sync = tmsg_pager_sync,
	.access = tmsg_verbs_access,
};
