/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Writes the devargs that start a port again as it now is. Any thread or process. */

#include <stdlib.h>

#include "rte_pmd_tack.h"
#include "tack_lock.h"

#define VALUE_SIZE TACK_MODE_TEXT_SIZE

/* Nothing if all are auto, one value if all are the same, or else a list of the first ones. */
static void
write_for_queues(FILE *line, const char *key, char (*values)[VALUE_SIZE], unsigned int count)
{
	unsigned int same = 0;

	while (same < count && strcmp(values[same], values[0]) == 0)
		same++;
	if (same == count) {
		if (strcmp(values[0], "auto") != 0)
			fprintf(line, ",%s=%s", key, values[0]);
		return;
	}
	while (strcmp(values[count - 1], "auto") == 0)
		count--;
	fprintf(line, ",%s=", key);
	for (unsigned int i = 0; i < count; i++)
		fprintf(line, "%c%s", i == 0 ? '[' : ',', values[i]);
	fputc(']', line);
}

/* A port that is not configured yet may come to have any of them. */
static unsigned int
queues_of(uint16_t configured)
{
	return configured > 0 ? configured : TACK_MAX_QUEUES;
}

static void
write_nodes(FILE *line, const char *key, const int *nodes, uint16_t queues)
{
	char values[TACK_MAX_QUEUES][VALUE_SIZE];

	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++)
		snprintf(values[i], VALUE_SIZE, nodes[i] == SOCKET_ID_ANY ? "auto" : "%d",
			 nodes[i]);
	write_for_queues(line, key, values, queues_of(queues));
}

static void
write_inline(FILE *line, const struct tack_port *port)
{
	char values[TACK_MAX_QUEUES][VALUE_SIZE];

	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++)
		tack_inline_format(port->inline_modes[i], values[i]);
	write_for_queues(line, "inline", values, queues_of(port->data->nb_tx_queues));
}

/* Those that nic=auto chose are named, since it might choose others next time. */
static void
write_rails(FILE *line, const struct tack_devargs *args)
{
	for (const struct tack_rail_spec *rail = args->rails; rail < args->rails + args->rail_count;
	     rail++) {
		const struct tack_queue_nodes *places = &args->queue_nodes[rail - args->rails];

		if (rail->name[0] != '\0')
			fprintf(line, ",%s=%s", tack_kind(rail->kind)->name, rail->name);
		if (rail->node != SOCKET_ID_ANY)
			fprintf(line, "@%d", rail->node);
		for (unsigned int i = 0; i < places->count; i++)
			fprintf(line, "%s%u%s", i == 0 ? "@[" : ",", places->nodes[i],
				i + 1 == places->count ? "]" : "");
	}
	for (unsigned int kind = 0; kind < TACK_RAIL_KINDS; kind++) {
		for (unsigned int i = 0; i < TACK_RAIL_KEYS; i++) {
			const struct tack_rail_key *key = &tack_kind(kind)->keys[i];
			const int value = args->options[kind].values[i];

			if (args->options[kind].texts[i][0] != '\0')
				fprintf(line, ",%s=%s", key->name, args->options[kind].texts[i]);
			else if (key->name != NULL && value != (key->has_auto ? TACK_KEY_AUTO : 0))
				fprintf(line, ",%s=%d", key->name, value);
		}
	}
}

/* With its rails named, a port takes turns at all of them unless merge= says otherwise. */
static void
write_policy(FILE *line, const struct tack_devargs *args)
{
	if (args->policy == TACK_TOPO_LOCAL)
		return;
	fputs(",policy=round_robin", line);
	if (args->group_count > 0 ||
	    (args->merge != TACK_TOPO_SYS && (args->auto_nics || args->merge_given)))
		fputs(",merge=none", line);
}

static void
write_address(FILE *line, const struct tack_port *port)
{
	const struct rte_ether_addr *own = &port->rails[0].rail.address;
	char text[RTE_ETHER_ADDR_FMT_SIZE];

	if (rte_is_same_ether_addr(&port->settings.address, own) != 0)
		return;
	rte_ether_format_addr(text, sizeof(text), &port->settings.address);
	fprintf(line, ",mac=%s", text);
}

static void
write_devargs(FILE *line, const struct tack_port *port)
{
	fputs(port->data->name, line);
	write_rails(line, &port->args);
	write_inline(line, port);
	if (!port->settings.compress)
		fputs(",cqe_comp=0", line);
	write_nodes(line, "rxq_node", port->rxq_nodes, port->data->nb_rx_queues);
	write_nodes(line, "txq_node", port->txq_nodes, port->data->nb_tx_queues);
	write_policy(line, &port->args);
	if (port->args.handoff)
		fputs(",steer=handoff", line);
	if (port->args.local)
		fputs(",steer=local", line);
	if (port->args.rx_drop)
		fputs(",rx_drop=1", line);
	if (!port->args.soft_offloads)
		fputs(",soft_offloads=0", line);
	write_address(line, port);
}

int
rte_pmd_tack_dump_devargs(uint16_t port_id, FILE *file)
{
	struct tack_port *port;
	char *text = NULL;
	size_t length;
	FILE *line;
	int ret = 0;

	port = tack_port_find(port_id);
	if (port == NULL)
		return rte_eth_dev_is_valid_port(port_id) != 0 ? -ENOTSUP : -ENODEV;
	/* The caller's file may block, and must not do so under the lock. */
	line = open_memstream(&text, &length);
	if (line != NULL)
		write_devargs(line, port);
	tack_port_unlock(port);
	if (line == NULL || fclose(line) != 0)
		ret = -ENOMEM;
	else if (file == NULL)
		ret = -EINVAL;
	else
		fprintf(file, "%s\n", text);
	free(text);
	return ret;
}
