/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Tells people where their rules run. The caller holds the port's lock. */

#include "flow_dump.h"

static void
write_pattern(const struct tack_rule *rule, FILE *file)
{
	static const char *const layers[] = { "vlan", "ipv4", "ipv6", "tcp", "udp" };

	fputs("eth", file);
	for (unsigned int i = 0; i < RTE_DIM(layers); i++)
		if ((rule->key.layers & RTE_BIT32(i)) != 0)
			fprintf(file, " / %s", layers[i]);
	if (rule->mask.src_port == UINT16_MAX)
		fprintf(file, " src is %u", rte_be_to_cpu_16(rule->key.src_port));
	if (rule->mask.dst_port == UINT16_MAX)
		fprintf(file, " dst is %u", rte_be_to_cpu_16(rule->key.dst_port));
}

static void
write_actions(const struct tack_rule *rule, FILE *file)
{
	if ((rule->actions & TACK_ACTION_QUEUE) != 0)
		fprintf(file, ", queue %u", rule->queue);
	if ((rule->actions & TACK_ACTION_RSS) != 0)
		fputs(", rss", file);
	if ((rule->actions & TACK_ACTION_DROP) != 0)
		fputs(", drop", file);
	if ((rule->actions & TACK_ACTION_MARK) != 0)
		fprintf(file, ", mark %u", rule->mark);
	if ((rule->actions & TACK_ACTION_COUNT) != 0)
		fputs(", count", file);
}

static void
write_place(struct tack_port *port, unsigned int index, uint32_t rule, FILE *file)
{
	struct tack_rail *rail = &port->rails[index].rail;
	char text[TACK_RAIL_TEXT_SIZE] = "in software: only a nic= rail gives rules to its device";

	if (port->rails[index].state.removed)
		strcpy(text, "nowhere: its device has been removed");
	else if (!port->started)
		strcpy(text, "nowhere yet: the port is stopped");
	else if (rail->ops->explain_rule != NULL)
		rail->ops->explain_rule(rail, rule, text);
	fprintf(file, "  rail %u, %s=%s: %s\n", index, tack_kind(port->rails[index].kind)->name,
		rail->name, text);
}

void
tack_flow_dump(struct tack_port *port, uint32_t id, FILE *file)
{
	const struct tack_steering *table = port->steering;

	if (id == 0)
		fprintf(file, "%s has %u rule%s%s\n", port->data->name, table->rule_count,
			table->rule_count == 1 ? "" : "s",
			(table->filters & TACK_FILTER_ISOLATED) != 0 ? ", and is isolated" : "");
	for (uint32_t i = 0; i < table->rule_count; i++) {
		const struct tack_rule *rule = &table->rules[i];

		if (id != 0 && rule->id != id)
			continue;
		fprintf(file, "Rule %u: priority %u, ", i, rule->priority);
		write_pattern(rule, file);
		write_actions(rule, file);
		fputc('\n', file);
		for (unsigned int rail = 0; rail < port->rail_count; rail++)
			write_place(port, rail, i, file);
	}
}
