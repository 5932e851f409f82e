/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What a card may do otherwise than the model: short frames, and errors of its own. */

#include <rte_pmd_tack.h>

#include "connectx/cx_rx.h"
#include "connectx/cx_tx.h"
#include "stream.h"

#define PADDED_LENGTH (RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN)
/* A key's low byte must match too. */
#define WRONG_KEY RTE_BE32(0x80)
/* Further than a card reads ahead. */
#define FAR_SLOT 900

static void
short_frames_arrive_perhaps_padded(void **state)
{
	const struct spec spec = spec_of(0, 0, PADDED_LENGTH);
	const uint8_t *bytes = frame_of(&spec)->bytes;

	open_link(&(struct shape){ .devargs = *state });
	for (uint32_t length = RTE_ETHER_HDR_LEN; length <= PADDED_LENGTH; length++) {
		const struct rte_mbuf *pkt = cross(mbuf_of_bytes(rig.pool, bytes, length, 0));

		assert_true(pkt->pkt_len == length || pkt->pkt_len == PADDED_LENGTH);
		assert_memory_equal(mbuf_bytes(pkt), bytes, length);
	}
}

/* Only EAL's allocator can put them on a node. */
static void
rings_are_in_eals_memory(void **state __rte_unused)
{
	open_link(&(struct shape){ 0 });

	const struct cx_sq *sq = device_of(A)->sqs[0];
	const struct cx_rq *rq = device_of(A)->rqs[0];
	const void *parts[] = { sq->blocks,   sq->record, sq->queue.cqes, sq->queue.cq_record,
				rq->segments, rq->record, rq->queue.cqes, rq->queue.cq_record };

	for (size_t i = 0; i < RTE_DIM(parts); i++)
		assert_non_null(rte_mem_virt2memseg_list(parts[i]));
}

static void
a_wrong_key_costs_one_packet_in_tx(void **state __rte_unused)
{
	struct stream stream = stream_of(60, 700);
	struct cx_key *key;

	stream.lossy = true;
	open_link(&(struct shape){ .devargs = "inline=never" });
	stream_run(&stream, 100, 32);
	key = &device_of(A)->sqs[0]->keys.last;
	key->lkey ^= WRONG_KEY;
	stream_run(&stream, 1, 1);
	key->lkey ^= WRONG_KEY;
	assert_int_equal(xstat_of(A, "tx_device_error_drops"), 1);
	stream_run(&stream, 1200, 32);
	assert_int_equal(losses(), 1);
}

static void
a_wrong_key_costs_one_packet_in_rx(void **state)
{
	struct stream stream = stream_of(60, 700);
	struct mlx5_wqe_data_seg *segment;

	stream.lossy = true;
	open_link(&(struct shape){ .devargs = *state, .descriptors = 1024 });
	need_posted_mbufs();
	segment = &device_of(B)->rqs[0]->segments[FAR_SLOT];
	segment->lkey ^= WRONG_KEY;
	stream_run(&stream, FAR_SLOT + 1, 32);
	segment->lkey ^= WRONG_KEY;
	assert_int_equal(xstat_of(B, "rx_device_error_drops"), 1);
	stream_run(&stream, 1200, 32);
	assert_int_equal(losses(), 1);
}

/* Each ConnectX function that lacks an interface must be some port's. Only A's is opened. */
static void
a_silent_function_stands_for_its_port(void **state __rte_unused)
{
	const unsigned int kinds = TACK_TOPO_CONNECTX | TACK_TOPO_ETHERNET;
	char devargs[2 * TACK_TOPO_NAME_SIZE] = "";
	struct rte_pmd_tack_rail_info rail;
	struct tack_topo *topo;

	assert_ok(tack_topo_load(&topo, NULL, NULL));
	for (unsigned int i = 0; i < tack_topo_nic_count(topo); i++) {
		const struct tack_topo_nic *nic = tack_topo_nic(topo, i);

		if ((nic->kinds & kinds) != kinds || nic->netdev[0] != '\0')
			continue;
		assert_string_not_equal(nic->primary, "");
		if (strcmp(nic->primary, rig.devargs[A] + strlen("nic=")) == 0)
			snprintf(devargs, sizeof(devargs), "nic=%s", nic->name);
	}
	tack_topo_free(topo);
	if (devargs[0] == '\0')
		skip();
	assert_ok(try_attach(A, devargs));
	assert_ok(rte_pmd_tack_get_rail(rig.port[A], 0, &rail));
	assert_non_null(strstr(rail.note, "Multi-PF"));
}

static void
pause_reads_back_and_is_left_as_found(void **state __rte_unused)
{
	struct rte_eth_fc_conf found, now;

	attach(A, NULL);
	assert_ok(rte_eth_dev_flow_ctrl_get(rig.port[A], &found));
	for (unsigned int i = 0; i < 4; i++) {
		struct rte_eth_fc_conf wanted = { .mode = (found.mode + i) % 4 };

		assert_ok(rte_eth_dev_flow_ctrl_set(rig.port[A], &wanted));
		assert_ok(rte_eth_dev_flow_ctrl_get(rig.port[A], &now));
		assert_int_equal(now.mode, wanted.mode);
	}
	detach(A);
	attach(A, NULL);
	assert_ok(rte_eth_dev_flow_ctrl_get(rig.port[A], &now));
	assert_int_equal(now.mode, found.mode);
}

const struct CMUnitTest card_tests[] = {
	TEST(pause_reads_back_and_is_left_as_found),
	TEST(a_silent_function_stands_for_its_port),
	BOTH_WAYS(short_frames_arrive_perhaps_padded),
	TEST(rings_are_in_eals_memory),
	TEST(a_wrong_key_costs_one_packet_in_tx),
	TEST_WITH(a_wrong_key_costs_one_packet_in_rx, "cqe_comp=1"),
	TEST_WITH(a_wrong_key_costs_one_packet_in_rx, "cqe_comp=0"),
	TESTS_END,
};
