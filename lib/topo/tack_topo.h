/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A machine's NUMA nodes, PCIe tree and NICs; the choice of a NIC and of a DMA path.
 *
 * A loaded topology never changes, so any number of threads may query it. Nodes and CPUs go by the
 * operating system's numbers. A function that fails returns a negative errno and, if its error
 * argument is not NULL, puts one line there that names the cause.
 */

#ifndef TACK_TOPO_H
#define TACK_TOPO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define TACK_TOPO_NAME_SIZE 64
#define TACK_TOPO_PCI_SIZE 20
#define TACK_TOPO_TEXT_SIZE 256
#define TACK_TOPO_MAX_GROUPS 64
#define TACK_TOPO_MAX_NICS 4096
#define TACK_TOPO_MAX_NODES 1024

struct ibv_context;
struct ibv_mr;
struct ibv_pd;
struct tack_topo;

struct tack_topo_error {
	char text[TACK_TOPO_TEXT_SIZE];
};

/** A distance, nearest first, or a merge level. */
enum tack_topo_level {
	TACK_TOPO_NONE, /**< As a merge level: the single nearest NIC. */
	TACK_TOPO_PIX,	/**< One card or one PCIe switch. */
	TACK_TOPO_PXB,	/**< One host bridge. */
	TACK_TOPO_PHB,	/**< One NUMA node. */
	TACK_TOPO_SYS,	/**< Anywhere. */
};

enum tack_topo_policy {
	TACK_TOPO_LOCAL,       /**< All of an lcore's or a context's queues use one NIC. */
	TACK_TOPO_ROUND_ROBIN, /**< Its queues are dealt over all the NICs. */
};

/** What a NIC is; several may hold. */
enum tack_topo_kind {
	TACK_TOPO_RDMA = 1 << 0,     /**< It has a verbs device. */
	TACK_TOPO_ETHERNET = 1 << 1, /**< It is a PCI Ethernet function. */
	TACK_TOPO_CONNECTX = 1 << 2, /**< Its verbs device is an mlx5 one. */
};

/** A link layer. NICs on different ones cannot reach each other. */
enum tack_topo_link {
	TACK_TOPO_LINK_INFINIBAND = 1 << 0,
	TACK_TOPO_LINK_ETHERNET = 1 << 1,
	TACK_TOPO_LINK_ANY = TACK_TOPO_LINK_INFINIBAND | TACK_TOPO_LINK_ETHERNET,
};

struct tack_topo_nic {
	char name[TACK_TOPO_NAME_SIZE];	  /**< The verbs name, else the netdev, else the address. */
	char netdev[TACK_TOPO_NAME_SIZE]; /**< Or empty. */
	char pci[TACK_TOPO_PCI_SIZE];	  /**< As 0000:41:00.0; empty for a software device. */
	unsigned int kinds;		  /**< A mask of tack_topo_kind. */
	int node;			  /**< -1 if it is equally near to several. */
	bool down;			  /**< No port of it is active, as far as is known. */
	/** Of the silent function of a Multi-PF port, the one that has the interface; or empty. */
	char primary[TACK_TOPO_NAME_SIZE];
};

struct tack_topo_node {
	unsigned int number;
	uint64_t memory;  /**< In bytes. */
	const char *cpus; /**< As "0-7,16-23"; empty for a node that only has memory. */
};

/** What distances are measured from. */
struct tack_topo_anchor {
	enum tack_topo_anchor_type {
		TACK_TOPO_NODE,
		TACK_TOPO_CPU,
		TACK_TOPO_PCI,
	} type;
	unsigned int number;	      /**< Of the node or the CPU. */
	char pci[TACK_TOPO_PCI_SIZE]; /**< With or without its domain. */
};

/**
 * How to choose; all zeros give the single nearest NIC. A list is "a,b" or "[a,b]", of verbs names,
 * netdevs or PCI addresses. Groups name NICs outright, so nothing else applies to them.
 */
struct tack_topo_rules {
	enum tack_topo_level merge;
	/** The kinds that a NIC must have. With 0: RDMA cards, or all NICs if there is no such
	 * card. */
	unsigned int kinds;
	const char *allow; /**< A list, or NULL for all. Each name must exist. */
	const char *block; /**< A list, or NULL. Each name must exist. */
	const char *groups[TACK_TOPO_MAX_GROUPS];
	unsigned int n_groups;
	/** NULL, or a last test of each candidate: 0 to admit it, or a negative errno and why not.
	 */
	int (*vet)(const struct tack_topo_nic *nic, void *context, struct tack_topo_error *why);
	void *context;
};

/** Who chooses. */
struct tack_topo_request {
	struct tack_topo_anchor anchor;
	/** Takes group number rank modulo n_groups. Without uses, ranks also take turns at ties. */
	unsigned int rank;
	/** NULL, or a count for each NIC: a tie goes to the lowest, and those chosen go up by one.
	 */
	unsigned int *uses;
	/** NULL, or for each NIC the link layers on which it is live, in place of what was loaded.
	 */
	const uint8_t *links;
	bool any_link; /**< The NICs need not be live, nor reach those of other anchors. */
};

/** One NIC of a plan. */
struct tack_topo_choice {
	unsigned int nic;
	unsigned int node; /**< The first node that chose it. */
};

/** Another machine, as lstopo writes it. */
struct tack_topo_xml {
	const char *text; /**< A zero follows it. */
	size_t length;
};

/**
 * Reads this machine if `xml` is NULL. XML that hwloc refuses gives -EBADMSG, but damaged XML can
 * also crash it, so give XML only in a process that can afford that.
 */
int tack_topo_load(struct tack_topo **topo, const struct tack_topo_xml *xml,
		   struct tack_topo_error *error);

/** Takes NULL too. */
void tack_topo_free(struct tack_topo *topo);

/**
 * Fails if the process has too few descriptors left to look for devices. hwloc and libibverbs would
 * then find none, and give no error.
 */
int tack_topo_check_descriptors(struct tack_topo_error *error);

/**
 * Gives -EBUSY if this machine's own traffic may cross an interface: it has an address or a route,
 * is part of a bond or a bridge, or has another interface on top.
 */
int tack_topo_host_use(const char *netdev, struct tack_topo_error *error);

/** Reads the first line of a small file, such as an attribute in sysfs. */
bool tack_topo_read_line(const char *folder, const char *file, char *text, size_t size);

/** NICs are indexed from 0, in PCI order. */
unsigned int tack_topo_nic_count(const struct tack_topo *topo);
const struct tack_topo_nic *tack_topo_nic(const struct tack_topo *topo, unsigned int nic);

/** The index of the NIC with this verbs name, netdev or PCI address, or -ENODEV. */
int tack_topo_find_nic(const struct tack_topo *topo, const char *name);

/** The silent function of which this NIC is the primary, or -1. No choice takes a silent one. */
int tack_topo_silent_partner(const struct tack_topo *topo, unsigned int nic);
/** Says why a silent function's primary is used in its place. */
void tack_topo_explain_silent(const struct tack_topo *topo, unsigned int nic,
			      char text[TACK_TOPO_TEXT_SIZE]);

/** Nodes are indexed from 0, in the order of their numbers. */
unsigned int tack_topo_node_count(const struct tack_topo *topo);
const struct tack_topo_node *tack_topo_node(const struct tack_topo *topo, unsigned int index);

static inline unsigned int
tack_topo_node_number(const struct tack_topo *topo, unsigned int index)
{
	return tack_topo_node(topo, index)->number;
}

/** GPUs and other accelerators are indexed from 0, in PCI order. */
unsigned int tack_topo_gpu_count(const struct tack_topo *topo);
const struct tack_topo_anchor *tack_topo_gpu(const struct tack_topo *topo, unsigned int gpu);

/** The number of a CPU's node, or -ENOENT. */
int tack_topo_cpu_node(const struct tack_topo *topo, unsigned int cpu);

/**
 * The relative latency between two nodes, 10 within one, or -ENOENT. Where firmware gives none, it
 * is 15 within a package or another part of the machine, and 20 beyond.
 */
int tack_topo_node_distance(const struct tack_topo *topo, unsigned int from, unsigned int to);

/** The tack_topo_level between an anchor and a NIC, or -ENOENT if either is not in the machine. */
int tack_topo_distance(const struct tack_topo *topo, const struct tack_topo_anchor *anchor,
		       unsigned int nic);

/**
 * Chooses NICs for one anchor, and stores the indexes of the nearest max of them, nearest first.
 * If the candidates are all RDMA NICs and some are live, it takes only live ones of one link layer,
 * the same for every anchor: that with NICs on more nodes, or else InfiniBand.
 *
 * @return How many it stored, at least 1; -ENODEV if no NIC qualifies; -ENOENT for an anchor or a
 * name that is not in the machine; -EINVAL for a malformed list.
 */
int tack_topo_select(const struct tack_topo *topo, const struct tack_topo_rules *rules,
		     const struct tack_topo_request *request, unsigned int *nics, unsigned int max,
		     struct tack_topo_error *error);

/**
 * Chooses NICs for the whole machine, each once: the choice of every node that has CPUs and a NIC
 * of its own, or group n for the nth node that has CPUs.
 *
 * @return How many it stored, at least 1; -E2BIG for more than max; or as tack_topo_select().
 */
int tack_topo_plan(const struct tack_topo *topo, const struct tack_topo_rules *rules,
		   struct tack_topo_choice *choices, unsigned int max,
		   struct tack_topo_error *error);

/** Which of n chosen NICs carries a queue of an lcore or a context; owners count from 0. */
static inline unsigned int
tack_topo_deal(enum tack_topo_policy policy, unsigned int owner, unsigned int queue, unsigned int n)
{
	return (policy == TACK_TOPO_ROUND_ROBIN ? owner + queue : owner) % n;
}

/* The parsers take any letter case and stray spaces, and fail with -EINVAL. */

/** "node:N", "cpu:N" or "pci:ADDRESS". */
int tack_topo_parse_anchor(const char *text, struct tack_topo_anchor *anchor,
			   struct tack_topo_error *error);
/** "none", "pix", "pxb", "phb" or "sys". */
int tack_topo_parse_level(const char *text, enum tack_topo_level *level,
			  struct tack_topo_error *error);
/** "local" or "round_robin". */
int tack_topo_parse_policy(const char *text, enum tack_topo_policy *policy,
			   struct tack_topo_error *error);

/** A list of "rdma", "ethernet" and "connectx". */
int tack_topo_parse_kinds(const char *text, unsigned int *kinds, struct tack_topo_error *error);

const char *tack_topo_kind_name(enum tack_topo_kind kind);
const char *tack_topo_level_name(enum tack_topo_level level);

/** The kinds that a NIC must have under these rules. */
unsigned int tack_topo_required_kinds(const struct tack_topo *topo,
				      const struct tack_topo_rules *rules);

/** Draws the machine as a tree, followed by tables of distances. */
void tack_topo_describe(const struct tack_topo *topo, FILE *out);

/** The path of a NIC's DMA to some memory. */
struct tack_topo_dma {
	bool data_direct; /**< Through its data-direct device, rather than its own function. */
	char reason[TACK_TOPO_TEXT_SIZE];
};

/** A piece of dma-buf memory, as ibv_reg_dmabuf_mr() takes it. */
struct tack_topo_dmabuf {
	int fd;
	int access;
	uint64_t offset;
	uint64_t iova;
	size_t length;
};

/**
 * Says which path is shorter from an open NIC to the memory of an anchor, such as a GPU. Whatever
 * rules out the data-direct one becomes the reason. Fails only if the anchor or the NIC is not in
 * the machine, and leaves the ordinary path in dma even then. With no anchor it takes the
 * data-direct path if there is one, since only a machine that is built for it has that.
 */
int tack_topo_dma_choose(const struct tack_topo *topo, struct ibv_context *context,
			 const struct tack_topo_anchor *memory, struct tack_topo_dma *dma);

/**
 * Registers memory through the path in dma. If the data-direct one fails it takes the ordinary one,
 * and updates dma to say so. Returns NULL with errno set if that fails too.
 */
struct ibv_mr *tack_topo_dma_register(struct ibv_pd *pd, const struct tack_topo_dmabuf *memory,
				      struct tack_topo_dma *dma);

#endif
