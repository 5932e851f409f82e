/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A connection that meets a shortage, or ends beside another, loses nothing and keeps its order. */

#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "../port/rig.h"
#include "link/link_rail.h"
#include "tack_lock.h"
#include "tack_port.h"

#define QUEUES 4
#define LAST_QUEUE (QUEUES - 1)

static struct rig_path path;

/* The links' threads may make so many more calls, and then one fails. Negative: none does. */
static atomic_int calls_left = -1;

static bool
fails(void)
{
	if (calls_left < 0 || gettid() == getpid() || calls_left-- != 0)
		return false;
	errno = ENOMEM;
	return true;
}

__typeof__(aligned_alloc) __real_aligned_alloc, __wrap_aligned_alloc;
__typeof__(calloc) __real_calloc, __wrap_calloc;
__typeof__(malloc) __real_malloc, __wrap_malloc;
__typeof__(sendmsg) __real_sendmsg, __wrap_sendmsg;

void *
__wrap_aligned_alloc(size_t alignment, size_t size)
{
	return fails() ? NULL : __real_aligned_alloc(alignment, size);
}

void *
__wrap_calloc(size_t count, size_t size)
{
	return fails() ? NULL : __real_calloc(count, size);
}

void *
__wrap_malloc(size_t size)
{
	return fails() ? NULL : __real_malloc(size);
}

ssize_t
__wrap_sendmsg(int socket, const struct msghdr *message, int flags)
{
	return fails() ? -1 : __real_sendmsg(socket, message, flags);
}

static void
connect_ports(const char *devargs, uint16_t queues)
{
	const struct rte_eth_conf *conf = queues > 1 ? &rig_rss : &rig_plain;
	uint16_t to;

	calls_left = -1;
	rig_teardown(NULL);
	to = rig_start(devargs, queues, conf);
	rig_connect(&path, rig_start(devargs, queues, conf), to);
}

static struct link_rail *
link_of(uint16_t port_id)
{
	struct tack_port *port = tack_port_lock(&rte_eth_devices[port_id]);

	tack_port_unlock(port);
	return port->rails[0].rail.priv;
}

static void
send_burst(void)
{
	wait_until(rig_send(&path, 0, 0, RIG_BURST) != 0);
}

static void
expect_all(void)
{
	struct rte_eth_stats sender, receiver;

	rig_drain(&path);
	ok(rte_eth_stats_get(path.from, &sender));
	ok(rte_eth_stats_get(path.to, &receiver));
	assert_int_equal(sender.oerrors + receiver.imissed, 0);
	assert_int_equal(receiver.ipackets, sender.opackets);
}

static int
steer_all_to_last_queue(void)
{
	struct rte_eth_rss_reta_entry64 table[RTE_ETH_RSS_RETA_SIZE_512 / RTE_ETH_RETA_GROUP_SIZE];
	struct rte_eth_dev_info info;

	for (size_t i = 0; i < RTE_DIM(table); i++) {
		table[i].mask = UINT64_MAX;
		for (size_t entry = 0; entry < RTE_ETH_RETA_GROUP_SIZE; entry++)
			table[i].reta[entry] = LAST_QUEUE;
	}
	ok(rte_eth_dev_info_get(path.to, &info));
	return rte_eth_dev_rss_reta_update(path.to, table, info.reta_size);
}

/* What was sent before the change arrives, and the change is in force. */
static void
expect_all_and_new_steering(void)
{
	expect_all();
	wait_until(rig_rail(path.from, 0).up && rig_rail(path.to, 0).up);
	for (int flow = 0; flow < RIG_FLOWS; flow++)
		path.queue_of[flow] = LAST_QUEUE;
	send_burst();
	assert_int_equal(rte_eth_rx_queue_count(path.to, LAST_QUEUE), RIG_BURST);
	expect_all();
}

static void
control_calls_need_no_descriptor(__rte_unused void **state)
{
	struct rlimit usual;
	int results[3];
	bool up;

	connect_ports("link=a,inline=never", QUEUES);
	send_burst();
	rig_await_interrupt_thread();
	ok(getrlimit(RLIMIT_NOFILE, &usual));
	ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ STDERR_FILENO + 1, usual.rlim_max }));
	results[0] = steer_all_to_last_queue();
	results[1] =
		rte_eth_dev_tx_queue_stop(path.from, 0) | rte_eth_dev_tx_queue_start(path.from, 0);
	results[2] =
		rte_eth_dev_rx_queue_stop(path.from, 1) | rte_eth_dev_rx_queue_start(path.from, 1);
	up = link_of(path.from)->session.up && link_of(path.to)->session.up;
	ok(setrlimit(RLIMIT_NOFILE, &usual));
	ok(results[0] | results[1] | results[2]);
	expect_all_and_new_steering();
	assert_true(up);
}

static void
whichever_call_of_an_exchange_fails_nothing_is_lost(__rte_unused void **state)
{
	int sound_calls = 0;

	for (bool failed = true; failed; sound_calls++) {
		connect_ports("link=a,inline=never", QUEUES);
		rig_keep_log();
		send_burst();
		calls_left = sound_calls;
		ok(steer_all_to_last_queue());
		failed = atomic_exchange(&calls_left, -1) < 0;
		wait_until(rig_logged(strerror(ENOMEM)) == failed);
		expect_all_and_new_steering();
	}
	/* The table's message, the peer's classifier, and the answer. */
	assert_true(sound_calls > 3);
}

static void
await_rounds(struct link_rail *link, int rounds)
{
	pthread_mutex_lock(&link->lock);
	while (rounds-- > 0)
		pthread_cond_wait(&link->progress, &link->lock);
	pthread_mutex_unlock(&link->lock);
}

static void
a_sender_that_has_not_yet_heard_of_a_shortage_loses_nothing(__rte_unused void **state)
{
	struct link_rail *sender;
	uint16_t taken;
	int result;

	connect_ports("link=a,inline=never", QUEUES);
	sender = link_of(path.from);
	/* This holds the sender's thread up, but not its bursts. */
	pthread_mutex_lock(&sender->lock);
	calls_left = 0;
	result = steer_all_to_last_queue();
	await_rounds(link_of(path.to), 2);
	taken = rig_send(&path, 0, 0, RIG_BURST);
	pthread_mutex_unlock(&sender->lock);
	ok(result);
	assert_true(calls_left < 0);
	assert_int_equal(taken, RIG_BURST);
	wait_until(rig_rail(path.to, 0).up);
	expect_all_and_new_steering();
}

static void
set_rail(uint16_t rail, bool up)
{
	ok(rte_pmd_tack_set_rail_enabled(path.from, rail, up));
	wait_until(rig_rail(path.from, rail).up == up && (!up || rig_rail(path.to, rail).up));
}

/* The receiver reads nothing meanwhile, so each rail ends up with several connections' packets. */
static void
a_failover_neither_waits_for_unread_packets_nor_overtakes_them(__rte_unused void **state)
{
	static const char *const devargs[] = { "link=a,link=b,inline=always",
					       "link=a,link=b,inline=never" };

	for (size_t i = 0; i < 2 * RTE_DIM(devargs); i++) {
		uint16_t rail = i % 2;

		connect_ports(devargs[i / 2], 1);
		set_rail(!rail, false);
		for (int round = 0; round < 4; round++, rail = !rail) {
			send_burst();
			send_burst();
			set_rail(!rail, true);
			set_rail(rail, false);
		}
		send_burst();
		expect_all();
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(control_calls_need_no_descriptor),
		RIG_TEST(whichever_call_of_an_exchange_fails_nothing_is_lost),
		RIG_TEST(a_sender_that_has_not_yet_heard_of_a_shortage_loses_nothing),
		RIG_TEST(a_failover_neither_waits_for_unread_packets_nor_overtakes_them),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
