/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Tells people where their rules run. The caller holds the port's lock. */

#include "flow_dump.h"

static const char *
transport_name(const struct tack_flow_key *key)
{
	if ((key->layers & TACK_LAYER_OTHER_L4) == 0)
		return (key->layers & TACK_LAYER_TCP) != 0 ? "tcp" : "udp";
	if (key->ip_proto == IPPROTO_SCTP)
		return "sctp";
	if (key->ip_proto == IPPROTO_ESP)
		return "esp";
	return key->ip_proto == IPPROTO_ICMP ? "icmp" : "icmp6";
}

static void
write_packet(const struct tack_flow_key *key, const struct tack_flow_key *mask, FILE *file)
{
	const struct {
		unsigned int has;
		const char *name;
	} headers[] = {
		{ key->traits & TACK_TRAIT_ETHER, "eth" },
		{ key->layers & TACK_LAYER_VLAN, "vlan" },
		{ key->traits & TACK_TRAIT_MPLS, "mpls" },
		{ key->traits & TACK_TRAIT_SECOND_LABEL, "mpls" },
		{ key->traits & TACK_TRAIT_PPPOE, "pppoes" },
		{ key->layers & TACK_LAYER_IPV4, "ipv4" },
		{ key->layers & TACK_LAYER_IPV6, "ipv6" },
		{ key->layers & (TACK_LAYER_TCP | TACK_LAYER_UDP | TACK_LAYER_OTHER_L4),
		  transport_name(key) },
	};

	for (unsigned int i = 0; i < RTE_DIM(headers); i++)
		if (headers[i].has != 0)
			fprintf(file, " / %s", headers[i].name);
	if ((key->layers & TACK_LAYER_OTHER_L4) != 0 && key->ip_proto != IPPROTO_SCTP)
		return;
	if (mask->src_port == UINT16_MAX)
		fprintf(file, " src is %u", rte_be_to_cpu_16(key->src_port));
	if (mask->dst_port == UINT16_MAX)
		fprintf(file, " dst is %u", rte_be_to_cpu_16(key->dst_port));
}

static void
write_pattern(const struct tack_rule *rule, FILE *file)
{
	static const char *const tunnels[TACK_TUNNEL_IP + 1] = {
		[TACK_TUNNEL_VXLAN] = "vxlan",	 [TACK_TUNNEL_VXLAN_GPE] = "vxlan-gpe",
		[TACK_TUNNEL_GENEVE] = "geneve", [TACK_TUNNEL_GRE] = "gre",
		[TACK_TUNNEL_GTPU] = "gtpu",
	};

	fputs("eth", file);
	write_packet(&rule->key.outer, &rule->mask.outer, file);
	if (tunnels[rule->key.tunnel.kind] != NULL)
		fprintf(file, " / %s", tunnels[rule->key.tunnel.kind]);
	write_packet(&rule->key.inner, &rule->mask.inner, file);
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
	if ((rule->actions & TACK_ACTION_FLAG) != 0)
		fputs(", flag", file);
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
	else if (rail->ops->explain_rule != NULL && port->rails[index].strayed)
		strcpy(text, "in software: packets have come that the card cannot look into");
	else if (rail->ops->explain_rule != NULL)
		rail->ops->explain_rule(rail, rule, text);
	fprintf(file, "  rail %u, %s=%s: %s\n", index, tack_kind(port->rails[index].kind)->name,
		rail->name, text);
}

void
tack_flow_dump(struct tack_port *port, uint32_t only, FILE *file)
{
	const struct tack_steering *table = port->steering;
	const uint32_t count = tack_rules_count(table->rules);
	uint32_t slot = TACK_NO_RULE;

	if (only == TACK_NO_RULE)
		fprintf(file, "%s has %u rule%s%s\n", port->data->name, count,
			count == 1 ? "" : "s",
			(table->filters & TACK_FILTER_ISOLATED) != 0 ? ", and is isolated" : "");
	for (uint32_t i = 0; i < count; i++) {
		struct tack_rule rule;

		slot = tack_rules_next(table->rules, slot);
		if (only != TACK_NO_RULE && slot != only)
			continue;
		tack_rules_get(table->rules, slot, &rule);
		fprintf(file, "Rule %u: priority %u, ", i, rule.priority);
		write_pattern(&rule, file);
		write_actions(&rule, file);
		fputc('\n', file);
		for (unsigned int rail = 0; rail < port->rail_count; rail++)
			write_place(port, rail, i, file);
	}
}
