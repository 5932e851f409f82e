/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The /tack commands of DPDK's telemetry, which run on its threads and use only the public
 * functions. A reply holds at most 16 KiB and one level of dictionaries on DPDK 22.11.
 */

#include <ctype.h>
#include <stdlib.h>

#include "compat.h"
#include "crossings.h"
#include "rte_pmd_tack.h"
#include "tack_stats.h"
#include "telemetry.h"

#define QUEUES_PER_REPLY 8
#define KEY_SIZE 32
#define PER_MILLE 1000

#define ADD_COUNT(dict, info, field) rte_tel_data_add_dict_uint(dict, #field, (info)->field)
#define ADD_NUMBER(dict, info, field) rte_tel_data_add_dict_int(dict, #field, (int)(info)->field)
#define ADD_TEXT(dict, info, field) add_text(dict, #field, (info)->field)

static bool
looks_escaped(const char *text)
{
	return text[0] == '%' &&
	       (strncmp(text, "%25", 3) == 0 ||
		(strspn(text + 1, "89ABCDEF") > 0 && strspn(text + 2, "0123456789ABCDEF") > 0));
}

/* Telemetry garbles bytes outside ASCII, so they go as in a URL. */
const char *
tack_telemetry_text(char out[RTE_TEL_MAX_STRING_LEN], const char *text)
{
	size_t length = 0;

	for (; *text != '\0'; text++) {
		bool plain = isascii((unsigned char)*text) != 0 && !looks_escaped(text);

		if (length + (plain ? 1 : 3) >= RTE_TEL_MAX_STRING_LEN)
			break;
		length += sprintf(out + length, plain ? "%c" : "%%%02X", (unsigned char)*text);
	}
	out[length] = '\0';
	return text;
}

static void
add_text(struct rte_tel_data *dict, const char *key, const char *text)
{
	char carried[RTE_TEL_MAX_STRING_LEN];

	tack_telemetry_text(carried, text);
	rte_tel_data_add_dict_string(dict, key, carried);
}

/* "PORT" or "PORT,QUEUE"; the queue is 0 if it is left out. */
static int
parse_ids(const char *text, uint16_t *port_id, uint16_t *queue)
{
	uint16_t *ids[] = { port_id, queue };

	*queue = 0;
	for (size_t i = 0; text != NULL && i < RTE_DIM(ids); i++) {
		char *end;
		unsigned long id = strtoul(text, &end, 10);

		text += strspn(text, " ");
		if (isdigit((unsigned char)*text) == 0 || id > UINT16_MAX)
			break;
		*ids[i] = (uint16_t)id;
		end += strspn(end, " \r\n");
		if (*end == '\0')
			return 0;
		text = *end == ',' ? end + 1 : NULL;
	}
	return -EINVAL;
}

/* Adds an empty dictionary under a key such as "rail0". Telemetry frees it with the reply. */
static struct rte_tel_data *
add_dict(struct rte_tel_data *reply, const char *stem, unsigned int index)
{
	struct rte_tel_data *dict = rte_tel_data_alloc();
	char key[KEY_SIZE];

	if (dict == NULL)
		return NULL;
	snprintf(key, sizeof(key), "%s%u", stem, index);
	rte_tel_data_start_dict(dict);
	if (rte_tel_data_add_dict_container(reply, key, dict, 0) < 0) {
		rte_tel_data_free(dict);
		return NULL;
	}
	return dict;
}

static void
add_rail(struct rte_tel_data *reply, uint16_t port_id, uint16_t index)
{
	struct rte_pmd_tack_rail_info rail;
	struct rte_tel_data *dict;

	if (rte_pmd_tack_get_rail(port_id, index, &rail) != 0 ||
	    (dict = add_dict(reply, "rail", index)) == NULL)
		return;
	ADD_TEXT(dict, &rail, kind);
	ADD_TEXT(dict, &rail, name);
	ADD_NUMBER(dict, &rail, node);
	ADD_NUMBER(dict, &rail, up);
	ADD_NUMBER(dict, &rail, enabled);
	ADD_TEXT(dict, &rail, detail);
	ADD_COUNT(dict, &rail, speed);
	ADD_NUMBER(dict, &rail, handoff);
	ADD_COUNT(dict, &rail, rx_packets);
	ADD_COUNT(dict, &rail, tx_packets);
	ADD_COUNT(dict, &rail, rx_out_of_buffer);
	ADD_COUNT(dict, &rail, rx_discards_phy);
	ADD_TEXT(dict, &rail, firmware);
	ADD_TEXT(dict, &rail, note);
	ADD_TEXT(dict, &rail, peer_label);
	ADD_TEXT(dict, &rail, exchange);
	ADD_NUMBER(dict, &rail, queue_node_count);
	ADD_NUMBER(dict, &rail, dmabufs);
	ADD_NUMBER(dict, &rail, direct_dmabufs);
}

static void
add_rxq(struct rte_tel_data *reply, uint16_t port_id, uint16_t index)
{
	struct rte_pmd_tack_rxq_info rxq;
	struct rte_tel_data *dict;

	if (rte_pmd_tack_get_rxq(port_id, index, &rxq) != 0 ||
	    (dict = add_dict(reply, "rxq", index)) == NULL)
		return;
	ADD_NUMBER(dict, &rxq, started);
	ADD_NUMBER(dict, &rxq, drop_when_full);
	ADD_NUMBER(dict, &rxq, node);
	ADD_NUMBER(dict, &rxq, node_fixed);
	ADD_NUMBER(dict, &rxq, lcore_node);
	ADD_NUMBER(dict, &rxq, rail);
	ADD_NUMBER(dict, &rxq, rail_mask);
	ADD_COUNT(dict, &rxq, packets);
	ADD_COUNT(dict, &rxq, bytes);
	ADD_COUNT(dict, &rxq, drops);
	ADD_COUNT(dict, &rxq, full_cqes);
	ADD_COUNT(dict, &rxq, mini_cqes);
	ADD_COUNT(dict, &rxq, local_packets);
	ADD_COUNT(dict, &rxq, remote_packets);
	ADD_COUNT(dict, &rxq, handoff_packets);
	ADD_COUNT(dict, &rxq, lent_packets);
	ADD_COUNT(dict, &rxq, exchanged_packets);
	ADD_TEXT(dict, &rxq, pool);
	ADD_NUMBER(dict, &rxq, pool_node);
	ADD_COUNT(dict, &rxq, crossed_packets);
	ADD_COUNT(dict, &rxq, remote_handoff_packets);
	ADD_COUNT(dict, &rxq, remote_pool_packets);
	ADD_COUNT(dict, &rxq, remote_lcore_packets);
}

static void
add_txq(struct rte_tel_data *reply, uint16_t port_id, uint16_t index)
{
	struct rte_pmd_tack_txq_info txq;
	struct rte_tel_data *dict;

	if (rte_pmd_tack_get_txq(port_id, index, &txq) != 0 ||
	    (dict = add_dict(reply, "txq", index)) == NULL)
		return;
	ADD_NUMBER(dict, &txq, started);
	ADD_NUMBER(dict, &txq, node);
	ADD_NUMBER(dict, &txq, node_fixed);
	ADD_NUMBER(dict, &txq, lcore_node);
	ADD_NUMBER(dict, &txq, rail);
	ADD_TEXT(dict, &txq, mode);
	ADD_TEXT(dict, &txq, setting);
	ADD_TEXT(dict, &txq, note);
	ADD_COUNT(dict, &txq, packets);
	ADD_COUNT(dict, &txq, bytes);
	ADD_COUNT(dict, &txq, drops);
	ADD_COUNT(dict, &txq, inline_packets);
	ADD_COUNT(dict, &txq, streamed_packets);
	ADD_COUNT(dict, &txq, pointer_packets);
	ADD_COUNT(dict, &txq, exchanged_packets);
	ADD_COUNT(dict, &txq, crossed_packets);
	ADD_COUNT(dict, &txq, remote_packets);
	ADD_COUNT(dict, &txq, remote_pool_packets);
	ADD_COUNT(dict, &txq, remote_lcore_packets);
}

static int
reply_list(__rte_unused const char *command, __rte_unused const char *parameters,
	   struct rte_tel_data *reply)
{
	struct rte_pmd_tack_port_info port;

	rte_tel_data_start_array(reply, RTE_TEL_INT_VAL);
	for (uint16_t port_id = 0; port_id < RTE_MAX_ETHPORTS; port_id++)
		if (rte_pmd_tack_get_port(port_id, &port) == 0)
			rte_tel_data_add_array_int(reply, port_id);
	return 0;
}

static int
reply_port(__rte_unused const char *command, const char *parameters, struct rte_tel_data *reply)
{
	char name[RTE_ETH_NAME_MAX_LEN];
	struct rte_pmd_tack_port_info port;
	uint16_t port_id, first;
	int queues, end;

	if (parse_ids(parameters, &port_id, &first) != 0 ||
	    rte_pmd_tack_get_port(port_id, &port) != 0 ||
	    rte_eth_dev_get_name_by_port(port_id, name) != 0)
		return -EINVAL;
	rte_tel_data_start_dict(reply);
	add_text(reply, "name", name);
	ADD_NUMBER(reply, &port, started);
	ADD_NUMBER(reply, &port, link_up);
	ADD_TEXT(reply, &port, inline_mode);
	ADD_NUMBER(reply, &port, compression);
	ADD_TEXT(reply, &port, share);
	ADD_TEXT(reply, &port, exchange);
	ADD_TEXT(reply, &port, side);
	ADD_TEXT(reply, &port, label);
	ADD_TEXT(reply, &port, mprq);
	ADD_NUMBER(reply, &port, lend);
	ADD_NUMBER(reply, &port, rx_drop);
	ADD_NUMBER(reply, &port, soft_offloads);
	ADD_TEXT(reply, &port, steer);
	ADD_TEXT(reply, &port, policy);
	ADD_NUMBER(reply, &port, rails);
	ADD_NUMBER(reply, &port, rx_queues);
	ADD_NUMBER(reply, &port, tx_queues);
	for (uint16_t i = 0; i < port.rails; i++)
		add_rail(reply, port_id, i);

	queues = RTE_MAX(port.rx_queues, port.tx_queues);
	end = RTE_MIN(first + QUEUES_PER_REPLY, queues);
	for (int i = first; i < end; i++) {
		add_rxq(reply, port_id, i);
		add_txq(reply, port_id, i);
	}
	if (end < queues)
		rte_tel_data_add_dict_int(reply, "next_queue", end);
	return 0;
}

/* Telemetry has no fractions. */
static int
per_mille(float ratio)
{
	return (int)(PER_MILLE * RTE_MIN(ratio, (float)PER_MILLE) + 0.5F);
}

static int
reply_history(__rte_unused const char *command, const char *parameters, struct rte_tel_data *reply)
{
	struct rte_pmd_tack_decision decisions[RTE_PMD_TACK_HISTORY];
	uint16_t port_id, queue;
	int count;

	if (parse_ids(parameters, &port_id, &queue) != 0)
		return -EINVAL;
	count = rte_pmd_tack_get_history(port_id, queue, decisions, RTE_DIM(decisions));
	if (count < 0)
		return count;
	rte_tel_data_start_dict(reply);
	rte_tel_data_add_dict_int(reply, "decisions", count);
	for (int i = 0; i < count; i++) {
		const struct rte_pmd_tack_decision *decision = &decisions[i];
		struct rte_tel_data *dict = add_dict(reply, "decision", i);

		if (dict == NULL)
			break;
		ADD_COUNT(dict, decision, period);
		rte_tel_data_add_dict_uint(dict, "time_ms", decision->time / US_PER_S);
		ADD_TEXT(dict, decision, from);
		ADD_TEXT(dict, decision, to);
		ADD_TEXT(dict, decision, reason);
		ADD_COUNT(dict, decision, trials);
		ADD_COUNT(dict, decision, mean_bytes);
		rte_tel_data_add_dict_int(dict, "rate_per_mille", per_mille(decision->rate_ratio));
		rte_tel_data_add_dict_int(dict, "cost_per_mille", per_mille(decision->cost_ratio));
	}
	return 0;
}

static int
add_crossings(struct rte_tel_data *reply, uint16_t port_id)
{
	struct tack_advice advice;
	struct rte_tel_data *lines;
	int ret = tack_crossings_advise(port_id, &advice);

	if (ret != 0)
		return ret;
	lines = rte_tel_data_alloc();
	if (lines == NULL)
		return -ENOMEM;
	rte_tel_data_start_array(lines, RTE_TEL_STRING_VAL);
	for (unsigned int i = 0; i < advice.count; i++)
		rte_tel_data_add_array_string(lines, advice.lines[i]);
	ret = rte_tel_data_add_dict_container(reply, "crossings", lines, 0);
	if (ret < 0)
		rte_tel_data_free(lines);
	return RTE_MIN(ret, 0);
}

static int
reply_why(__rte_unused const char *command, const char *parameters, struct rte_tel_data *reply)
{
	struct rte_pmd_tack_port_info port;
	struct rte_pmd_tack_txq_info txq;
	struct rte_pmd_tack_why why;
	uint16_t port_id, queue;

	if (parse_ids(parameters, &port_id, &queue) != 0 ||
	    rte_pmd_tack_get_port(port_id, &port) != 0)
		return -EINVAL;
	rte_tel_data_start_dict(reply);
	if (port.tx_queues == 0 && queue == 0)
		return add_crossings(reply, port_id);
	if (rte_pmd_tack_get_txq(port_id, queue, &txq) != 0 ||
	    rte_pmd_tack_get_why(port_id, queue, &why) != 0)
		return -EINVAL;
	ADD_NUMBER(reply, &txq, rail);
	ADD_TEXT(reply, &txq, mode);
	ADD_TEXT(reply, &txq, setting);
	ADD_TEXT(reply, &txq, note);
	ADD_TEXT(reply, &why, summary);
	ADD_NUMBER(reply, &why, shared);
	ADD_NUMBER(reply, &why, paced);
	ADD_NUMBER(reply, &why, queues);
	ADD_COUNT(reply, &why, mean_bytes);
	rte_tel_data_add_dict_int(reply, "rate_gain_per_mille", per_mille(why.rate_gain));
	rte_tel_data_add_dict_int(reply, "cost_per_mille", per_mille(why.cost_ratio));
	rte_tel_data_add_dict_int(reply, "trial_share_per_mille", per_mille(why.trial_share));
	rte_tel_data_add_dict_int(reply, "trial_loss_per_mille", per_mille(why.trial_loss));
	rte_tel_data_add_dict_int(reply, "rungs", why.rung_count);
	for (unsigned int i = 0; i < why.rung_count; i++) {
		const struct rte_pmd_tack_rung *rung = &why.rungs[i];
		struct rte_tel_data *dict = add_dict(reply, "rung", i);

		if (dict == NULL)
			break;
		ADD_TEXT(dict, rung, name);
		ADD_NUMBER(dict, rung, best);
		rte_tel_data_add_dict_uint(dict, "packets_per_second", (uint64_t)rung->rate);
		rte_tel_data_add_dict_uint(dict, "cycles_per_packet",
					   (uint64_t)(rung->cost + 0.5F));
		ADD_COUNT(dict, rung, trials);
	}
	return add_crossings(reply, port_id);
}

void
tack_telemetry_register(void)
{
	rte_telemetry_register_cmd("/tack/list", reply_list,
				   "Returns the ids of the net_tack ports. Takes no parameters");
	rte_telemetry_register_cmd("/tack/port", reply_port,
				   "Returns a port's rails and eight of its queues. "
				   "Parameters: int port_id, int first_queue (optional)");
	rte_telemetry_register_cmd("/tack/history", reply_history,
				   "Returns a Tx queue's latest decisions. "
				   "Parameters: int port_id, int queue_id (optional)");
	rte_telemetry_register_cmd("/tack/why", reply_why,
				   "Returns a Tx queue's measurements, and what crosses sockets. "
				   "Parameters: int port_id, int queue_id (optional)");
}
