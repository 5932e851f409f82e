/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The relay thread. One serves all ports, so that a secondary which forwards is never given much
 * more than has been sent on for it. Whoever changes its list of ports ends it first.
 */

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_malloc.h>

#include "compat.h"
#include "tack_queue.h"
#include "tack_relay.h"
#include "tack_rx.h"
#include "tack_tx.h"

/* Packets that wait for a secondary. They hold mbufs, which the application has not allowed for. */
#define RX_DEPTH 128u
#define IDLE_ROUNDS_BEFORE_SLEEP 256
/* A packet from a rail does not wake it, so its sleeps double from one of these to the other. */
#define SHORTEST_SLEEP_NS 16000
#define LONGEST_SLEEP_NS 1000000

/* Never held during an allocation, which may wait for the thread that handles messages. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	struct tack_port *ports[RTE_MAX_ETHPORTS];
	unsigned int attached, served;
	_Atomic uint32_t *asleep; /* a futex in EAL memory */
	bool wanted, running;
	atomic_bool ending;
	pthread_t thread;
} relay;

struct round {
	uint32_t number;
	bool moved, in_use;
};

static bool
enter(struct tack_gate *gate, struct tack_passage *passage, struct round *round)
{
	uint32_t state = TACK_PASSAGE_OPEN;

	if (atomic_load(&passage->state) == TACK_PASSAGE_CLOSED)
		return false;
	round->in_use = true;
	if (!tack_gate_visit(gate))
		return false;
	if (atomic_compare_exchange_strong(&passage->state, &state, TACK_PASSAGE_BUSY))
		return true;
	tack_gate_end_visit(gate);
	return false;
}

static void
leave(struct tack_gate *gate, struct tack_passage *passage)
{
	/* Pairs with tack_passage_close(). */
	atomic_store(&passage->state, TACK_PASSAGE_OPEN);
	tack_gate_end_visit(gate);
}

/* Such as a lent packet. It waits for as long as the pool is empty. */
static bool
make_public(struct tack_rxq *rxq, struct rte_mbuf **slot)
{
	struct rte_mbuf *copy;

	if (likely(!tack_mbuf_is_private(*slot)))
		return true;
	copy = rte_pktmbuf_copy(*slot, rxq->pool, 0, UINT32_MAX);
	if (copy == NULL) {
		tack_count_drops(&rxq->no_mbuf, 1);
		return false;
	}
	rte_pktmbuf_free(*slot);
	*slot = copy;
	return true;
}

static void
receive(struct tack_rxq *rxq, struct round *round)
{
	struct tack_passage *passage = &rxq->passage;
	uint32_t head = atomic_load(&passage->head);
	const uint32_t room = RX_DEPTH - tack_passage_count(passage), before = head;

	if (passage->filled == head && room != 0)
		passage->filled += tack_rx_relayed(rxq, tack_passage_slot(passage, head),
						   tack_passage_run(head, room), round->number);
	while (head != passage->filled && make_public(rxq, tack_passage_slot(passage, head)))
		head++;
	if (head == before)
		return;
	/* Pairs with tack_passage_take(). */
	atomic_store(&passage->head, head);
	round->moved = true;
}

static void
serve_port(struct tack_port *port, struct round *round)
{
	for (uint16_t i = 0; i < port->data->nb_tx_queues; i++) {
		struct tack_txq *txq = port->txqs[i];

		if (enter(&txq->gate, &txq->passage, round)) {
			round->moved |= tack_tx_relayed(txq, round->number);
			leave(&txq->gate, &txq->passage);
		}
	}
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++) {
		struct tack_rxq *rxq = port->rxqs[i];

		if (enter(&rxq->gate, &rxq->passage, round)) {
			receive(rxq, round);
			leave(&rxq->gate, &rxq->passage);
		}
	}
}

static TACK_THREAD_RESULT
run(__rte_unused void *context)
{
	struct timespec sleep_time = { .tv_nsec = SHORTEST_SLEEP_NS };

	for (uint32_t number = 0, idle = 0;; number++) {
		const bool sleepy = idle >= IDLE_ROUNDS_BEFORE_SLEEP;
		struct round round = { .number = number };

		/* Pairs with wake(): either that sees this, or the round sees its work. */
		if (sleepy)
			atomic_store(relay.asleep, 1);
		if (atomic_load(&relay.ending))
			return 0;
		for (unsigned int i = 0; i < relay.served; i++)
			serve_port(relay.ports[i], &round);
		if (round.moved) {
			idle = 0;
			sleep_time.tv_nsec = SHORTEST_SLEEP_NS;
		} else if (sleepy) {
			syscall(SYS_futex, relay.asleep, FUTEX_WAIT, 1,
				round.in_use ? &sleep_time : NULL);
			sleep_time.tv_nsec = RTE_MIN(2 * sleep_time.tv_nsec, LONGEST_SLEEP_NS);
		} else {
			idle++;
		}
		if (sleepy)
			atomic_store(relay.asleep, 0);
	}
}

static void
wake(_Atomic uint32_t *asleep)
{
	if (atomic_load(asleep) != 0 && atomic_exchange(asleep, 0) != 0)
		syscall(SYS_futex, asleep, FUTEX_WAKE, 1);
}

void
tack_relay_wake(const struct tack_port *port)
{
	wake(port->relay_asleep);
}

static void
end_thread(void)
{
	if (!relay.running)
		return;
	atomic_store(&relay.ending, true);
	wake(relay.asleep);
	pthread_join(relay.thread, NULL);
	relay.running = false;
}

static void
begin_thread(void)
{
	int error;

	if (relay.running || !relay.wanted || relay.served == 0)
		return;
	atomic_store(&relay.ending, false);
	error = tack_thread_create(&relay.thread, "tack-relay", run, NULL);
	relay.running = error == 0;
	if (error != 0)
		TACK_LOG(ERR, "no thread, so secondary processes cannot send or receive: %s",
			 strerror(-error));
}

void
tack_relay_serve(struct tack_port *port, bool serve)
{
	unsigned int at = 0;

	pthread_mutex_lock(&lock);
	end_thread();
	while (at < relay.served && relay.ports[at] != port)
		at++;
	if (at < relay.served)
		relay.ports[at] = relay.ports[--relay.served];
	if (serve)
		relay.ports[relay.served++] = port;
	begin_thread();
	pthread_mutex_unlock(&lock);
}

void
tack_relay_enable(void)
{
	pthread_mutex_lock(&lock);
	relay.wanted = true;
	begin_thread();
	pthread_mutex_unlock(&lock);
}

static int
hear_of_secondary(__rte_unused const struct rte_mp_msg *message, __rte_unused const void *peer)
{
	tack_relay_enable();
	return 0;
}

int
tack_relay_attach(struct tack_port *port)
{
	void *futex = rte_zmalloc("tack_relay", RTE_CACHE_LINE_SIZE, 0);

	if (futex == NULL)
		return -ENOMEM;
	pthread_mutex_lock(&lock);
	if (relay.attached++ == 0) {
		relay.asleep = futex;
		futex = NULL;
		/* It fails only where there can be no secondary, as with --in-memory. */
		rte_mp_action_register(TACK_RELAY_MESSAGE, hear_of_secondary);
	}
	port->relay_asleep = relay.asleep;
	pthread_mutex_unlock(&lock);
	rte_free(futex);
	return 0;
}

void
tack_relay_detach(struct tack_port *port)
{
	void *futex = NULL;

	pthread_mutex_lock(&lock);
	if (port->relay_asleep != NULL && --relay.attached == 0) {
		rte_mp_action_unregister(TACK_RELAY_MESSAGE);
		futex = (void *)relay.asleep;
	}
	pthread_mutex_unlock(&lock);
	rte_free(futex);
}
