/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The flow rules of a contender, through the public API alone. See end.h for threading. */

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rte_errno.h>
#include <rte_flow.h>

#include "bench.h"
#include "end.h"

static int
create(struct end *end, const struct port *port, const struct rule_set *set, unsigned int flow)
{
	/* Masks differ in bits that all flows share. */
	const struct rte_flow_item_ipv4 ip_mask = { .hdr.src_addr = UINT32_MAX,
						    .hdr.dst_addr = rte_cpu_to_be_32(
							    ~(flow % set->masks << 24)) };
	const struct rte_flow_action_mark mark = { flow };
	/* As unevenly as a hash would, but the same for every host. */
	const struct rte_flow_action_queue queue = { (flow % WORKLOAD_FLOWS * 0x2545f491u >> 13) %
						     port->rx_queues };
	struct rte_flow_item_ipv4 ip;
	struct rte_flow_item_udp udp;
	const struct rte_flow_item pattern[] = {
		{ .type = RTE_FLOW_ITEM_TYPE_ETH },
		{ .type = RTE_FLOW_ITEM_TYPE_IPV4, .spec = &ip, .mask = &ip_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	const struct rte_flow_action actions[] = {
		{ set->marks ? RTE_FLOW_ACTION_TYPE_MARK : RTE_FLOW_ACTION_TYPE_VOID, &mark },
		{ set->queues ? RTE_FLOW_ACTION_TYPE_QUEUE : RTE_FLOW_ACTION_TYPE_VOID, &queue },
		{ .type = RTE_FLOW_ACTION_TYPE_END },
	};
	struct rte_flow_error error = { 0 };
	struct head head;

	workload_flow(&head, flow);
	memcpy(&ip, head.headers + RTE_ETHER_HDR_LEN, sizeof(ip));
	memcpy(&udp, head.headers + RTE_ETHER_HDR_LEN + sizeof(ip), sizeof(udp));
	if (rte_flow_create(port->id, &(struct rte_flow_attr){ .ingress = 1 }, pattern, actions,
			    &error) != NULL)
		return 0;
	return end_fail(end, "a flow rule was refused: %s",
			error.message != NULL ? error.message : rte_strerror(rte_errno));
}

int
rules_create(struct end *end, const struct port *port, const struct rule_set *set,
	     unsigned int first, unsigned int count)
{
	int ret = 0;

	for (unsigned int flow = first; ret == 0 && flow < first + count; flow++)
		ret = create(end, port, set, flow);
	return ret;
}

/* In another order than the packets', or the rules' memory would be read straight through. */
int
rules_install(struct end *end, const struct port *port, const struct rule_set *set)
{
	unsigned int *order = bench_alloc(set->count * sizeof(*order));
	uint64_t seed = 1;
	int ret = rte_flow_flush(port->id, NULL) == 0 ? 0 : end_fail(end, "cannot flush the rules");

	bench_shuffle(order, set->count, &seed);
	for (unsigned int i = 0; ret == 0 && i < set->count; i++)
		ret = create(end, port, set, order[i]);
	free(order);
	return ret;
}

bool
rules_have_marked(const struct workload *workload, const struct rte_mbuf *pkt)
{
	uint64_t number;

	memcpy(&number, rte_pktmbuf_mtod_offset(pkt, const void *, offsetof(struct head, number)),
	       sizeof(number));
	return (pkt->ol_flags & RTE_MBUF_F_RX_FDIR_ID) != 0 &&
	       pkt->hash.fdir.hi ==
		       number % WORKLOAD_FLOWS +
			       (uint64_t)workload_host(workload->hosts, number) * WORKLOAD_FLOWS;
}

uint64_t
rules_resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char line[128] = "", *resident = line;

	if (file == NULL)
		return 0;
	if (fgets(line, sizeof(line), file) != NULL)
		strtoull(line, &resident, 10);
	fclose(file);
	return strtoull(resident, NULL, 10) * sysconf(_SC_PAGESIZE);
}
