/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Ethernet frames as a card sees them: headers, checksums and the RSS hash. No state.
 */
#ifndef CXSIM_PACKET_H
#define CXSIM_PACKET_H

#include <linux/if_ether.h>
#include <stdbool.h>
#include <stdint.h>

#define VLAN_SIZE 4
#define ADDRESSES_SIZE (2 * ETH_ALEN)
#define RSS_KEY_SIZE 40

/* What rules match. Multi-byte fields are big-endian; IPv4 addresses use the first four bytes. */
struct fields {
	uint8_t destination_mac[ETH_ALEN], source_mac[ETH_ALEN];
	uint16_t ether_type, vlan;
	uint8_t source[16], destination[16];
	uint32_t flow_label;
	uint16_t source_port, destination_port;
	uint8_t tagged, ip_version, protocol, traffic_class;
	uint16_t gre_protocol;
	uint8_t has_ports, unused;
};

struct packet {
	uint8_t *bytes;
	uint32_t length;
	uint32_t l3, l4, payload; /* offsets; payload is 0 without a whole TCP or UDP header */
	bool fragment;
	struct fields fields;
};

void packet_parse(struct packet *packet, uint8_t *bytes, uint32_t length);
/* Finds the packet inside VXLAN, GENEVE, GRE or IP. Returns a CQE's tunnel bits, or 0 if none is.
 */
uint8_t packet_inner(const struct packet *packet, struct packet *inner);
/* The type and checksum bits of a receive CQE. */
uint16_t packet_type(const struct packet *packet);
/* Fills in the checksums that CHECKSUM_L3 and CHECKSUM_L4 ask for. */
void packet_checksum(const struct packet *packet, uint8_t which);
/* Makes copied IP and UDP headers right for segment `index`. */
void packet_resize(const struct packet *packet, uint32_t index);
/* Makes copied TCP headers right for segment `index`, whose payload starts at `offset`. */
void packet_resegment(const struct packet *packet, uint32_t index, uint32_t offset, bool last);
uint32_t toeplitz(const uint8_t key[RSS_KEY_SIZE], const uint8_t *input, uint32_t length);

#endif
