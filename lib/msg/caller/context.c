/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Opening and closing a context, and what it says about itself. The caller's thread only. */

#include <inttypes.h>
#include <stdlib.h>

#include "caller.h"

/* What each rank tells the others first. */
struct hello {
	int32_t version;
	int32_t transport;
	uint32_t budget;
	int32_t threads;
	int32_t host_option;
	uint64_t nonce;
	char host[HOST_ID_SIZE];
	cpu_set_t cpus; /* on which its threads may run */
};

static int
check_hello(const struct hello *hello, const struct hello *mine, int peer)
{
	if (hello->version != mine->version)
		return tmsg_fail(-EPROTO, "rank %d uses another version of the protocol", peer);
	if (hello->transport != mine->transport || hello->budget != mine->budget)
		return tmsg_fail(-EINVAL, "rank %d has another transport= or unexpected= option",
				 peer);
	return 0;
}

static void
describe_threads(const struct options *options, struct hello *hello)
{
	hello->threads = options->threaded ? 2 : 1;
	tmsg_own_cpus(&hello->cpus);
	if (options->threaded && options->engine_cpu >= 0)
		CPU_SET(options->engine_cpu, &hello->cpus);
}

static int
choose_transport(struct tack_msg *msg, const struct hello *hellos)
{
	const struct hello *mine = &hellos[msg->rank];
	char job[sizeof("0123456789abcdef")];
	int local_ranks = 0, local_threads = 0;
	cpu_set_t cpus = mine->cpus;
	bool spread = false;

	for (int peer = 0; peer < msg->size; peer++) {
		int error = check_hello(&hellos[peer], mine, peer);

		if (error != 0)
			return error;
		spread |= hellos[peer].host_option != mine->host_option;
		if (peer == msg->rank)
			msg->endpoint.local_rank = local_ranks;
		/* Ranks that met by name share a kernel, whatever their hosts are called. */
		if (msg->wireup.launched &&
		    memcmp(hellos[peer].host, mine->host, HOST_ID_SIZE) != 0)
			continue;
		local_ranks++;
		local_threads += hellos[peer].threads;
		CPU_OR(&cpus, &cpus, &hellos[peer].cpus);
	}
	tmsg_set_pace(msg, local_threads, CPU_COUNT(&cpus), mine->threads > CPU_COUNT(&mine->cpus));
	spread |= local_ranks < msg->size;
	if (spread && mine->transport == TRANSPORT_SHM)
		return tmsg_fail(-EINVAL, "transport=shm needs all ranks on one host");
	if (spread || mine->transport == TRANSPORT_VERBS) {
		msg->transport = mine->transport == TRANSPORT_VERBS ? &tmsg_verbs : &tmsg_mixed;
		return 0;
	}
	msg->transport = &tmsg_shm;
	if (!msg->wireup.launched)
		return 0;
	/* Only sockets can pass the shared memory. */
	snprintf(job, sizeof(job), "%016" PRIx64, hellos[0].nonce);
	return tmsg_wireup_meet(&msg->wireup, job);
}

static int
exchange_hellos(struct tack_msg *msg)
{
	struct hello mine = {
		.version = WIRE_VERSION,
		.transport = msg->options.transport,
		.budget = msg->budget,
		.host_option = msg->options.host,
		.nonce = tmsg_nonce(),
	};
	struct hello *hellos = calloc(msg->size, sizeof(*hellos));
	int error;

	if (hellos == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot open a context");
	tmsg_identify_host(mine.host);
	describe_threads(&msg->options, &mine);
	error = tmsg_wireup_gather(&msg->wireup, &mine, sizeof(mine), hellos);
	if (error == 0)
		error = choose_transport(msg, hellos);
	free(hellos);
	return error;
}

static int
join(struct tack_msg *msg, const char *job, int rank, int size)
{
	struct wireup *wireup = &msg->wireup;
	int error = 0;

	*wireup = (struct wireup){ .rank = rank, .size = size };
	wireup->timeout_ms = msg->options.timeout_ms;
	if (job == NULL)
		error = tmsg_pmix_open(wireup);
	else if (*job == '\0')
		error = tmsg_fail(-EINVAL, "the job's name is empty");
	if (error != 0)
		return error;
	if (wireup->size < 1 || wireup->size > TACK_MSG_MAX_RANKS)
		return tmsg_fail(-EINVAL, "a job has 1 to %d ranks, not %d", TACK_MSG_MAX_RANKS,
				 wireup->size);
	msg->rank = wireup->rank;
	msg->size = wireup->size;
	msg->endpoint.rank = msg->rank;
	msg->endpoint.size = msg->size;
	error = tmsg_check_rank(msg, msg->rank);
	if (error == 0 && job != NULL)
		error = tmsg_wireup_meet(wireup, job);
	return error != 0 ? error : exchange_hellos(msg);
}

/* It has no peers until its transport adds the first, which is itself. */
static int
stand_alone(struct tack_msg *msg)
{
	if (msg->options.threaded)
		return tmsg_fail(-ENOTSUP, "a context that is alone cannot have engine=thread");
	msg->endpoint.alone = true;
	msg->wireup.size = 1;
	msg->transport = &tmsg_mixed;
	return 0;
}

static int
caller_init(struct tack_msg *msg)
{
	msg->caller.gone = calloc(most_peers(&msg->endpoint), sizeof(*msg->caller.gone));
	return msg->caller.gone != NULL ? tmsg_pool_init(msg) : -ENOMEM;
}

static void
context_free(struct tack_msg *msg)
{
	struct tack_msg_queue *queue, *next;

	tmsg_stores_free(msg);
	tmsg_windows_free(msg);
	if (msg->endpoint.state != NULL || msg->endpoint.shm != NULL)
		msg->transport->close(&msg->endpoint);
	for (queue = LIST_FIRST(&msg->caller.queues); queue != NULL; queue = next) {
		next = LIST_NEXT(queue, in_context);
		free(queue);
	}
	tmsg_arrivals_free(msg, &msg->caller.back.unexpected);
	tmsg_arrivals_free(msg, &msg->caller.claimed);
	tmsg_back_free(&msg->caller.back);
	tmsg_cancel_index_free(&msg->caller.cancels);
	tmsg_engine_free(msg);
	free(msg->caller.gone);
	tmsg_pool_free(msg);
	tmsg_wireup_close(&msg->wireup);
	tmsg_options_free(&msg->options);
	tmsg_pages_free(msg, sizeof(*msg));
}

static int
open_context(bool alone, const char *job, int rank, int size, const char *options,
	     struct tack_msg **msg)
{
	struct tack_msg *new = tmsg_pages(sizeof(*new));
	int error;

	*msg = NULL;
	if (new == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot open a context");
	error = tmsg_options_parse(&new->options, options);
	new->budget = new->options.unexpected;
	new->endpoint.options = &new->options;
	new->endpoint.wireup = &new->wireup;
	new->endpoint.stats = &new->engine.stats;
	if (error == 0)
		error = alone ? stand_alone(new) : join(new, job, rank, size);
	if (error == 0 && (caller_init(new) != 0 || tmsg_engine_init(new) != 0))
		error = tmsg_fail_system(-ENOMEM, "cannot open a context");
	if (error == 0)
		error = new->transport->open(&new->endpoint);
	if (error == 0 && new->endpoint.shm == NULL)
		new->transport = &tmsg_verbs;
	if (error == 0)
		tmsg_engine_adopt_offloads(new);
	if (error == 0 && new->options.threaded)
		error = tmsg_engine_start_thread(new);
	if (error != 0) {
		context_free(new);
		return error;
	}
	tmsg_fork_watch(new);
	*msg = new;
	return 0;
}

int
tack_msg_open(const char *job, int rank, int size, const char *options, struct tack_msg **msg)
{
	return open_context(false, job, rank, size, options, msg);
}

int
tack_msg_open_alone(const char *options, struct tack_msg **msg)
{
	return open_context(true, NULL, 0, 0, options, msg);
}

/* Takes over from the engine's thread, and throws away what it had still to report. */
static void
take_over_engine(struct tack_msg *msg)
{
	struct letter *letter, *next;

	tmsg_engine_stop_thread(msg);
	for (letter = mailbox_take(&msg->to_caller); letter != NULL; letter = next) {
		next = letter->next;
		if (letter->kind == LETTER_MISS)
			tmsg_arrival_free(msg, container_of(letter, struct arrival, letter));
	}
}

void
tack_msg_close(struct tack_msg *msg)
{
	/* A child's copy may have been made while the engine was changing it. */
	if (msg == NULL || msg->inherited)
		return;
	if (!sides_are_one(msg))
		take_over_engine(msg);
	msg->endpoint.closing = true;
	/* Only a peer's death or close excuses what we owe it, however long it computes. */
	while (!(tmsg_owed_controls_sent(msg) && msg->transport->leave(&msg->endpoint)))
		tmsg_engine_sleep(msg, 1);
	tmsg_fork_forget(msg);
	context_free(msg);
}

int
tack_msg_rank(const struct tack_msg *msg)
{
	return msg->rank;
}

int
tack_msg_size(const struct tack_msg *msg)
{
	return msg->size;
}

const char *
tack_msg_transport(const struct tack_msg *msg)
{
	return msg->transport == &tmsg_mixed && msg->endpoint.state != NULL ? "shm+verbs"
									    : msg->transport->name;
}

const char *
tack_msg_peer_transport(const struct tack_msg *msg, int peer)
{
	if (peer < 0 || peer >= msg->size || (msg->endpoint.alone && msg->peers[peer].reaped))
		return NULL;
	return (msg->transport == &tmsg_mixed ? tmsg_mixed_transport(&msg->endpoint, peer)
					      : msg->transport)
		->name;
}

const char *
tack_msg_nic(const struct tack_msg *msg, unsigned int index)
{
	return index < TACK_MSG_MAX_NICS ? msg->endpoint.nics[index] : NULL;
}

static int
read_stats(struct tack_msg *msg, void *result)
{
	struct tack_msg_stats *stats = result;

	*stats = msg->engine.stats;
	stats->eager_limit = tmsg_boundary_best(&msg->engine.boundary);
	stats->engine_misses = msg->engine.front.misses;
	stats->engine_collectives = msg->engine.group.count;
	stats->page_faults = atomic_load(&msg->endpoint.page_faults);
	for (int peer = 0; peer < msg->size; peer++) {
		const struct channel *channels = msg->peers[peer].channels;

		for (int space = 0; space < SPACE_COUNT; space++)
			stats->unexpected_bytes += channels[space].held + channels[space].fetched;
	}
	return 0;
}

void
tack_msg_get_stats(struct tack_msg *msg, struct tack_msg_stats *stats, size_t size)
{
	struct tack_msg_stats all = { 0 };

	call_engine(msg, read_stats, &all);
	memset(stats, 0, size);
	memcpy(stats, &all, MIN(size, sizeof(all)));
}
