/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Seeded random control operations, while threads send and receive numbered packets between two
 * ports of any kind. Every packet and mbuf is accounted for. test_random_control.py runs it:
 *
 *   random-control SEED ROUNDS link|lro|ring|wire SENDER-DEVARGS RECEIVER-DEVARGS
 *
 * The first half of the rounds may lose nothing, except where a wire meets a full queue. The second
 * half adds operations that lose packets, each of which must be counted once.
 */

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <rte_eth_ring.h>
#include <rte_flow.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "rig.h"

#define TX_QUEUES 2
#define RX_QUEUES 4
#define THREADS 2 /* each way */
#define POOL_SIZE 8191
#define MTU 4000
#define SMALL_MTU 1500
#define SEGMENT 2048
#define RING_SIZE 256
#define MSS 1400

struct header {
	struct rte_ether_hdr ether;
	struct rte_ipv4_hdr ip;
	union {
		struct rte_udp_hdr udp;
		struct rte_tcp_hdr tcp;
	};
	uint8_t padding[2];
	uint32_t flow;
	uint32_t number;
};

enum medium {
	LINK, /* holds its sender up, and knows when its peer stops */
	RING, /* holds its sender up, and knows nothing */
	WIRE, /* does neither */
};

static const struct rte_ether_addr address = { { 2, 0, 0, 0, 0, 2 } };
static struct rte_eth_conf sender_conf = {
	.rxmode = { .mtu = MTU, .offloads = RTE_ETH_RX_OFFLOAD_SCATTER },
	.txmode.offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_UDP_CKSUM,
};
static struct rte_eth_conf receiver_conf = {
	.rxmode = { .mq_mode = RTE_ETH_MQ_RX_RSS,
		    .mtu = MTU,
		    .offloads = RTE_ETH_RX_OFFLOAD_SCATTER },
	.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_NONFRAG_IPV4_UDP,
};

static char **arguments;
static unsigned int seed;
static enum medium medium;
static bool lro; /* a link, on which some flows are TCP that stays uncut */
static uint16_t from, to, rails;
static struct rte_mempool *rx_pools[2];
static struct rte_flow *rule;

/* Ethdev forbids bursts beside some calls. Bursts hold these for reading, and those for writing. */
static pthread_rwlock_t sending = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_rwlock_t receiving = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static atomic_bool running, sender_paused, queue_paused[RX_QUEUES];

static uint32_t sent[RIG_FLOWS]; /* by the flow's Tx thread */
static _Atomic uint32_t expected[RIG_FLOWS];
static _Atomic uint64_t accepted, received, overtaken, damaged, misplaced;

static unsigned int
below(unsigned int limit)
{
	return rand_r(&seed) % limit;
}

static bool
is_uncut(uint32_t flow)
{
	return lro && flow % 4 == 0;
}

static unsigned int
length_of(uint32_t flow, uint32_t number)
{
	static const uint16_t lengths[] = { 64, 64, 64, 65, 200, 600, 1514, 3000 };

	return lengths[(flow + number * 2654435761U / 65536) % RTE_DIM(lengths)] *
	       (is_uncut(flow) ? 1 + number % 21 : 1);
}

static uint8_t
byte_at(uint32_t number, unsigned int offset)
{
	return (uint8_t)(number + offset * 7);
}

static struct rte_mbuf *
make_packet(uint32_t flow, uint32_t number)
{
	unsigned int length = length_of(flow, number), ip_length = length - RTE_ETHER_HDR_LEN;
	struct rte_mbuf *head = NULL;
	struct header *header;

	for (unsigned int at = 0; head == NULL || at < length; at += SEGMENT) {
		struct rte_mbuf *seg = rte_pktmbuf_alloc(rig_pool);
		unsigned int part = RTE_MIN(length - at, (unsigned int)SEGMENT);
		uint8_t *bytes;

		if (seg == NULL) {
			rte_pktmbuf_free(head);
			return NULL;
		}
		bytes = (uint8_t *)rte_pktmbuf_append(seg, part);
		for (unsigned int i = 0; i < part; i++)
			bytes[i] = byte_at(number, at + i);
		if (head == NULL)
			head = seg;
		else
			rte_pktmbuf_chain(head, seg);
	}
	header = rte_pktmbuf_mtod(head, struct header *);
	*header = (struct header){
		.ether = { .dst_addr = address, .ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4) },
		.ip = { .version_ihl = RTE_IPV4_VHL_DEF,
			.total_length = rte_cpu_to_be_16(ip_length),
			.next_proto_id = IPPROTO_UDP },
		.udp = { .src_port = rte_cpu_to_be_16(1000 + 37 * flow),
			 .dgram_len = rte_cpu_to_be_16(ip_length - sizeof(header->ip)) },
		.flow = flow,
		.number = number,
	};
	head->tx_offload = rte_mbuf_tx_offload(RTE_ETHER_HDR_LEN, sizeof(header->ip),
					       sizeof(header->tcp), MSS, 0, 0, 0);
	if (is_uncut(flow)) {
		header->ip.next_proto_id = IPPROTO_TCP;
		header->tcp.data_off = sizeof(header->tcp) << 2;
		head->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_TCP_SEG;
	} else if (number % 5 == 0) {
		head->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
	}
	return head;
}

/* Each Tx queue has flows of its own, and a burst has one packet of each. */
static uint16_t
send_burst(uint16_t queue)
{
	struct rte_mbuf *pkts[RIG_BURST];
	uint32_t first = queue * RIG_BURST;
	uint16_t count = 0, taken;

	while (count < RIG_BURST &&
	       (pkts[count] = make_packet(first + count, sent[first + count])) != NULL)
		count++;
	taken = rte_eth_tx_burst(from, queue, pkts, count);
	rte_pktmbuf_free_bulk(pkts + taken, count - taken);
	for (uint16_t i = 0; i < taken; i++)
		sent[first + i]++;
	accepted += taken;
	return taken;
}

static void
check_packet(const struct rte_mbuf *pkt, uint16_t queue)
{
	const struct header *header = rte_pktmbuf_mtod(pkt, const struct header *);
	unsigned int at = 0;

	if (header->flow >= RIG_FLOWS || pkt->pkt_len != length_of(header->flow, header->number)) {
		damaged++;
		return;
	}
	damaged += is_uncut(header->flow) &&
		   ((pkt->ol_flags & RTE_MBUF_F_RX_LRO) == 0 || pkt->tso_segsz != MSS);
	for (const struct rte_mbuf *seg = pkt; seg != NULL; seg = seg->next) {
		const uint8_t *bytes = rte_pktmbuf_mtod(seg, const uint8_t *);

		misplaced += seg->pool != rx_pools[queue % 2];
		for (unsigned int i = 0; i < seg->data_len; i++, at++)
			if (at >= sizeof(*header) && bytes[i] != byte_at(header->number, at))
				damaged++;
	}
	overtaken += atomic_exchange(&expected[header->flow], header->number + 1) > header->number;
}

static uint16_t
receive_burst(uint16_t queue)
{
	struct rte_mbuf *pkts[RIG_BURST];
	uint16_t count = rte_eth_rx_burst(to, queue, pkts, RIG_BURST);

	for (uint16_t i = 0; i < count; i++)
		check_packet(pkts[i], queue);
	rte_pktmbuf_free_bulk(pkts, count);
	received += count;
	return count;
}

static void *
run_sender(void *queue)
{
	while (running) {
		uint16_t taken = 0;

		pthread_rwlock_rdlock(&sending);
		if (!sender_paused)
			taken = send_burst((uintptr_t)queue);
		pthread_rwlock_unlock(&sending);
		if (taken == 0 || medium == WIRE)
			usleep(20);
	}
	return NULL;
}

static void *
run_receiver(void *first)
{
	while (running) {
		uint16_t count = 0;

		pthread_rwlock_rdlock(&receiving);
		for (uint16_t queue = (uintptr_t)first; queue < RX_QUEUES; queue += THREADS)
			if (!queue_paused[queue])
				count += receive_burst(queue);
		pthread_rwlock_unlock(&receiving);
		if (count == 0)
			usleep(20);
	}
	return NULL;
}

static uint64_t
counted_losses(void)
{
	struct rte_eth_stats sender, receiver;

	ok(rte_eth_stats_get(from, &sender));
	ok(rte_eth_stats_get(to, &receiver));
	return sender.oerrors + receiver.imissed + receiver.ierrors;
}

static void
show_drops(uint16_t port)
{
	struct rte_eth_xstat_name names[512];
	int count = rte_eth_xstats_get_names(port, names, RTE_DIM(names));

	rte_pmd_tack_dump(port, stdout);
	for (int i = 0; i < count; i++)
		if (strstr(names[i].name, "_drops") != NULL && rig_xstat(port, names[i].name) != 0)
			printf("%s: %" PRIu64 "\n", names[i].name, rig_xstat(port, names[i].name));
}

static void
wait_for_rails(void)
{
	for (uint16_t i = 0; i < rails; i++)
		wait_until(rig_rail(from, i).up && rig_rail(to, i).up);
}

static void
pause_sender(void)
{
	pthread_rwlock_wrlock(&sending);
	sender_paused = true;
	pthread_rwlock_unlock(&sending);
}

/* Waits until nothing is on its way, and leaves the sender paused. */
static void
settle(void)
{
	uint64_t end = rte_rdtsc() + RIG_PATIENCE_S * rte_get_tsc_hz();

	pause_sender();
	while (received + counted_losses() < accepted && rte_rdtsc() < end)
		usleep(100);
	if (received + counted_losses() == accepted)
		return;
	show_drops(from);
	show_drops(to);
	fail_msg("%" PRIu64 " accepted, %" PRIu64 " received, %" PRIu64 " counted as lost",
		 accepted, received, counted_losses());
}

/* With every thread kept out, the ports hold no more mbufs than their queues report. */
static void
check_mbufs(void)
{
	unsigned int reported = medium == RING ? 2 * RING_SIZE * RX_QUEUES * rails : 0, in_use;
	struct rte_eth_rxq_info rxq;
	struct rte_eth_txq_info txq;

	pthread_rwlock_wrlock(&sending);
	pthread_rwlock_wrlock(&receiving);
	for (uint16_t queue = 0; queue < RX_QUEUES; queue++) {
		ok(rte_eth_rx_queue_info_get(to, queue, &rxq));
		reported += rxq.nb_desc;
	}
	for (uint16_t queue = 0; queue < TX_QUEUES; queue++) {
		ok(rte_eth_rx_queue_info_get(from, queue, &rxq));
		ok(rte_eth_tx_queue_info_get(from, queue, &txq));
		reported += rxq.nb_desc + txq.nb_desc;
	}
	in_use = rte_mempool_in_use_count(rig_pool) + rte_mempool_in_use_count(rx_pools[0]) +
		 rte_mempool_in_use_count(rx_pools[1]);
	pthread_rwlock_unlock(&receiving);
	pthread_rwlock_unlock(&sending);
	assert_in_range(in_use, 0, reported);
}

static void
pause_a_queue(void)
{
	atomic_bool *paused = &queue_paused[below(RX_QUEUES)];

	*paused = true;
	usleep(below(5000));
	check_mbufs();
	*paused = false;
}

static void
change_inlining(void)
{
	static const char *const modes[] = { "auto", "never", "always", "stream", "128" };
	const bool exchanges = rig_rail(from, 0).exchange[0] != '\0';

	ok(rte_pmd_tack_set_inline(from, below(TX_QUEUES),
				   exchanges && below(2) == 0 ? "exchanged"
							      : modes[below(RTE_DIM(modes))]));
}

/* Frames that reach a NIC's old ring during a change are held beside the new one, until read. */
static void
read_the_old_rings(void)
{
	if (medium == WIRE)
		settle();
}

static void
change_compression(void)
{
	ok(rte_pmd_tack_set_compression(below(2) == 0 ? from : to, below(2) == 0));
	read_the_old_rings();
}

/* Under steer=local flows change queues, and the new queue's thread may outrun the old one's. */
static void
keep_order_across_queues(void)
{
	struct rte_pmd_tack_port_info receiver;

	ok(rte_pmd_tack_get_port(to, &receiver));
	if (strcmp(receiver.steer, "local") == 0)
		settle();
}

/* Only a link's sender can tell that the receiver's application has its last packets. */
static void
keep_order_across_rails(void)
{
	keep_order_across_queues();
	if (rails > 1 && (medium != LINK || rig_rail(to, 0).handoff))
		settle();
}

static void
move_a_queue(void)
{
	keep_order_across_queues();
	ok(rte_pmd_tack_set_rxq_node(to, below(RX_QUEUES), (int)below(2)));
	keep_order_across_rails();
	ok(rte_pmd_tack_set_txq_node(from, below(TX_QUEUES), (int)below(2)));
}

static void
change_filters(void)
{
	struct rte_ether_addr other = { { 2, 0, 0, 0, 1, (uint8_t)below(8) } };

	ok(below(2) == 0 ? rte_eth_promiscuous_enable(to) : rte_eth_promiscuous_disable(to));
	ok(below(2) == 0 ? rte_eth_dev_mac_addr_add(to, &other, 0)
			 : rte_eth_dev_mac_addr_remove(to, &other));
	ok(rte_eth_dev_set_ptypes(to, below(2) == 0 ? 0 : RTE_PTYPE_ALL_MASK, NULL, 0));
}

/* The rule counts every packet, and leaves it on its queue. */
static void
change_rules(void)
{
	const struct rte_flow_item pattern[] = { { .type = RTE_FLOW_ITEM_TYPE_ETH }, { 0 } };
	const struct rte_flow_action actions[] = { { .type = RTE_FLOW_ACTION_TYPE_COUNT }, { 0 } };

	if (rule != NULL) {
		ok(rte_flow_destroy(to, rule, NULL));
		rule = NULL;
		return;
	}
	rule = rte_flow_create(to, &(struct rte_flow_attr){ .ingress = 1 }, pattern, actions, NULL);
	assert_non_null(rule);
}

static void
change_mtu(void)
{
	ok(rte_eth_dev_set_mtu(below(2) == 0 ? from : to, MTU - below(2) * 500));
	read_the_old_rings();
}

static void
make_calls_that_fail(void)
{
	struct rte_eth_rss_reta_entry64 table = { .mask = 1 };

	assert_int_not_equal(rte_eth_dev_set_mtu(to, UINT16_MAX), 0);
	assert_int_not_equal(rte_eth_dev_rss_reta_update(to, &table, RTE_ETH_RETA_GROUP_SIZE), 0);
	assert_int_not_equal(rte_pmd_tack_set_inline(from, 0, "sometimes"), 0);
}

static void
ask_questions(void)
{
	for (unsigned int i = 0; i < 200; i++) {
		int count = rte_eth_rx_queue_count(to, below(RX_QUEUES));

		assert_true(count >= 0 || (medium == RING && count == -ENOTSUP));
		rte_eth_rx_descriptor_status(to, below(RX_QUEUES), below(RIG_DESCRIPTORS));
		rte_eth_tx_descriptor_status(from, below(TX_QUEUES), below(RIG_DESCRIPTORS));
	}
}

static void
restart_sender(void)
{
	uint16_t queue = below(TX_QUEUES);
	int ret;

	/* A full ring of another driver cannot take a stopping sender's last frames. */
	if (medium == RING)
		settle();
	keep_order_across_rails();
	pthread_rwlock_wrlock(&sending);
	if (below(2) == 0)
		ret = rte_eth_dev_tx_queue_stop(from, queue) |
		      rte_eth_dev_tx_queue_start(from, queue);
	else
		ret = rte_eth_dev_stop(from) | rte_eth_dev_start(from);
	pthread_rwlock_unlock(&sending);
	ok(ret);
}

static void
bounce_rail(uint16_t port)
{
	uint16_t rail = below(rails);

	keep_order_across_rails();
	ok(rte_pmd_tack_set_rail_enabled(port, rail, false));
	usleep(below(2000));
	ok(rte_pmd_tack_set_rail_enabled(port, rail, true));
}

static void
bounce_senders_rail(void)
{
	bounce_rail(from);
}

static void
lower_mtu(void)
{
	ok(rte_eth_dev_set_mtu(to, SMALL_MTU));
	usleep(below(2000));
	ok(rte_eth_dev_set_mtu(to, MTU));
	read_the_old_rings();
}

static void
stop_an_rx_queue(void)
{
	uint16_t queue = below(RX_QUEUES);
	int ret;

	keep_order_across_queues();
	pthread_rwlock_wrlock(&receiving);
	queue_paused[queue] = true;
	ret = rte_eth_dev_rx_queue_stop(to, queue);
	pthread_rwlock_unlock(&receiving);
	ok(ret);
	usleep(below(2000));
	ok(rte_eth_dev_rx_queue_start(to, queue));
	queue_paused[queue] = false;
}

/* What a wire brings to a stopped port is the network's loss, which no counter of Tack's has. */
static void
restart_receiver(void)
{
	int ret;

	if (medium == WIRE)
		settle();
	keep_order_across_rails();
	pthread_rwlock_wrlock(&receiving);
	ret = rte_eth_dev_stop(to) | rte_eth_dev_start(to);
	pthread_rwlock_unlock(&receiving);
	ok(ret);
}

#define OPERATION(name)                                                                            \
	{                                                                                          \
#name, name                                                                        \
	}
#define LOSSY_OPERATIONS 3

static const struct {
	const char *name;
	void (*run)(void);
} operations[] = {
	OPERATION(pause_a_queue),
	OPERATION(change_inlining),
	OPERATION(change_compression),
	OPERATION(move_a_queue),
	OPERATION(change_filters),
	OPERATION(change_rules),
	OPERATION(change_mtu),
	OPERATION(make_calls_that_fail),
	OPERATION(ask_questions),
	OPERATION(restart_sender),
	OPERATION(bounce_senders_rail),
	/* Those that lose packets. */
	OPERATION(lower_mtu),
	OPERATION(stop_an_rx_queue),
	OPERATION(restart_receiver),
};

static void
run_rounds(unsigned int rounds, unsigned int choices)
{
	for (unsigned int round = 0; round < rounds; round++) {
		unsigned int choice = below(choices);
		uint64_t before = received;

		sender_paused = false;
		/* Some operations follow the last at once, and others find traffic again. */
		if (below(3) != 0)
			wait_until(received != before);
		printf("%s\n", operations[choice].name);
		operations[choice].run();
		if (sender_paused)
			wait_for_rails();
		assert_int_equal(damaged, 0);
		assert_int_equal(misplaced, 0);
		assert_int_equal(overtaken, 0);
	}
	settle();
	check_mbufs();
}

/* Two cables, each of which joins a port "net_ring_aN" to "net_ring_bN". */
static void
make_rings(void)
{
	for (unsigned int cable = 0; cable < 2; cable++) {
		struct rte_ring *rings[2][RX_QUEUES];
		char name[RTE_RING_NAMESIZE];

		for (unsigned int i = 0; i < 2 * RX_QUEUES; i++) {
			snprintf(name, sizeof(name), "cable%u-%u", cable, i);
			rings[i % 2][i / 2] = rte_ring_create(name, RING_SIZE, SOCKET_ID_ANY, 0);
		}
		for (unsigned int end = 0; end < 2; end++) {
			snprintf(name, sizeof(name), "%c%u", 'a' + end, cable);
			assert_true(rte_eth_from_rings(name, rings[end], RX_QUEUES, rings[!end],
						       RX_QUEUES, 0) >= 0);
		}
	}
}

static void
start_ports(void)
{
	struct rte_ether_addr own = address;
	struct rte_pmd_tack_port_info info;

	if (lro) {
		sender_conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_TCP_TSO;
		receiver_conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TCP_LRO;
		receiver_conf.rxmode.max_lro_pkt_size = UINT16_MAX;
		receiver_conf.rx_adv_conf.rss_conf.rss_hf |= RTE_ETH_RSS_NONFRAG_IPV4_TCP;
	}
	from = rig_start(arguments[4], TX_QUEUES, &sender_conf);
	to = rig_probe(arguments[5]);
	ok(rte_eth_dev_configure(to, RX_QUEUES, 1, &receiver_conf));
	ok(rte_eth_dev_default_mac_addr_set(to, &own));
	ok(rte_eth_tx_queue_setup(to, 0, RIG_DESCRIPTORS, SOCKET_ID_ANY, NULL));
	for (uint16_t queue = 0; queue < RX_QUEUES; queue++)
		ok(rte_eth_rx_queue_setup(to, queue, RIG_DESCRIPTORS, SOCKET_ID_ANY, NULL,
					  rx_pools[queue % 2]));
	ok(rte_eth_dev_start(to));
	ok(rte_pmd_tack_get_port(to, &info));
	rails = info.rails;
	wait_for_rails();
}

static pthread_t threads[2 * THREADS];

static int
end_threads(__rte_unused void **state)
{
	if (atomic_exchange(&running, false))
		for (size_t i = 0; i < RTE_DIM(threads); i++)
			pthread_join(threads[i], NULL);
	return 0;
}

static void
every_packet_and_mbuf_is_accounted_for(void **state)
{
	unsigned int rounds = strtoul(arguments[2], NULL, 10);

	for (size_t i = 0; i < RTE_DIM(rx_pools); i++)
		rx_pools[i] = rte_pktmbuf_pool_create(i == 0 ? "even" : "odd", POOL_SIZE, 0, 0,
						      RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	if (medium == RING)
		make_rings();
	start_ports();
	running = true;
	for (uintptr_t i = 0; i < THREADS; i++) {
		ok(pthread_create(&threads[i], NULL, run_sender, (void *)i));
		ok(pthread_create(&threads[THREADS + i], NULL, run_receiver, (void *)i));
	}

	run_rounds(rounds / 2, RTE_DIM(operations) - LOSSY_OPERATIONS);
	if (medium != WIRE && counted_losses() != 0) {
		show_drops(from);
		show_drops(to);
		fail();
	}
	run_rounds(rounds / 2, RTE_DIM(operations));

	end_threads(state);
	assert_int_equal(overtaken + damaged + misplaced, 0);
	assert_int_equal(rig_xstat(to, "rx_good_packets"), received);
	printf("%" PRIu64 " accepted, %" PRIu64 " received\n", accepted, received);
	rig_teardown(state);
	assert_true(rte_mempool_full(rx_pools[0]) && rte_mempool_full(rx_pools[1]));
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(every_packet_and_mbuf_is_accounted_for, end_threads),
	};

	if (argc != 6)
		return 2;
	setlinebuf(stdout);
	arguments = argv;
	seed = strtoul(argv[1], NULL, 10);
	lro = strcmp(argv[3], "lro") == 0;
	medium = lro || strcmp(argv[3], "link") == 0 ? LINK
		 : strcmp(argv[3], "ring") == 0	     ? RING
						     : WIRE;
	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
