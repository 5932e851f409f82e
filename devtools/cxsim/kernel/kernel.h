/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The part of the library that plays the kernel. Everything returns 0 or a negative errno.
 */
#ifndef CXSIM_KERNEL_H
#define CXSIM_KERNEL_H

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <string.h>

#include "rdma.h"

#define POINTER(address) ((void *)(uintptr_t)(address))

/* One uverbs command, in either framing. `in` starts after the legacy response pointer. */
struct call {
	struct context *context;
	const void *in, *driver_in;
	void *out, *driver_out;
	size_t out_size, driver_out_size;
};

/* A legacy request's structure includes the response pointer. */
#define LEGACY(type, call) ((const struct type *)((const uint64_t *)(call)->in - 1))
#define REPLY(call, reply) memcpy((call)->out, &(reply), MIN(sizeof(reply), (call)->out_size))
#define DRIVER_REPLY(call, reply)                                                                  \
	memcpy((call)->driver_out, &(reply), MIN(sizeof(reply), (call)->driver_out_size))

static inline uint64_t
ring_bytes(const struct ring *ring)
{
	return (uint64_t)ring->size << ring->shift;
}

static inline struct ib_uverbs_attr *
method_attribute(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
	for (int i = 0; i < header->num_attrs; i++)
		if (header->attrs[i].attr_id == id)
			return &header->attrs[i];
	return NULL;
}

/* objects.c: these need the lock held. */
struct object *object_find(const struct context *context, uint32_t handle, enum kind kind);
int object_create(const struct object *draft, struct object **created);
/* The same for a memory region, which also gets its key. */
int region_create(const struct object *draft, struct object **created);
/* Where the driver has put a new QP's rings. */
int rings_describe(const struct call *call, struct ring *rq, struct ring *sq);
int object_destroy(struct object *object);
void dmabuf_release(const struct memory *memory);
void objects_release(const struct context *context);
void objects_forget(void); /* in a forked child */

/* events.c: so do these. The first also starts the device thread, unless it runs already. */
int events_start(void);
void events_forget(void); /* in a forked child */
void events_poll(void);
bool event_was_read(const void *event, size_t size);
int link_listener_open(void);

/* descriptors.c: these take the lock themselves. */
int context_open(struct function *function);
struct context *context_of(int fd);
void descriptor_copied(int fd, int copy);
void descriptor_closed(int fd);
bool is_event_descriptor(int fd);
/* These need the lock held, and return a descriptor. */
int context_open_events(struct context *context);
int channel_open(void);
int channel_join(int fd);

/* uverbs.c: these take the lock themselves. */
int uverbs_write(struct context *context, const void *request, size_t size);
int uverbs_ioctl(struct context *context, void *request);

/* The commands, which run with the lock held: verbs_device.c, verbs_queue.c and verbs_flow.c. */
void context_describe(void *reply, size_t size);
int get_context(const struct call *call);
int query_device(const struct call *call);
int query_port(const struct call *call);
int alloc_pd(const struct call *call);
int reg_mr(const struct call *call);
int create_comp_channel(const struct call *call);
int create_cq(const struct call *call);
int create_qp(const struct call *call);
int modify_qp(const struct call *call);
int query_qp(const struct call *call);
int create_wq(const struct call *call);
int modify_wq(const struct call *call);
int create_table(const struct call *call);
int create_flow(const struct call *call);

/* verbs_rdma.c and devx.c: so do these. */
int create_srq(const struct call *call);
int create_xsrq(const struct call *call);
int pair_create(const struct call *call, struct object *draft, struct object **created);
int pair_modify(struct pair *pair, const struct ib_uverbs_modify_qp *in);
int pair_query(const struct call *call, const struct pair *pair);
int devx_method(struct context *context, struct ib_uverbs_ioctl_hdr *header);

/* verbs_dmabuf.c: and these. */
int reg_dmabuf_mr(struct context *context, struct ib_uverbs_ioctl_hdr *header);
int get_data_direct_path(struct context *context, struct ib_uverbs_ioctl_hdr *header);

/* netdev.c: these need no lock. */
struct link_message {
	struct nlmsghdr header;
	struct ifinfomsg info;
	struct {
		struct rtattr header;
		uint32_t value;
	} mtu, min_mtu, max_mtu;
	struct {
		struct rtattr header;
		char value[IF_NAMESIZE];
	} name;
};
void link_message_fill(struct link_message *message, const struct function *function, bool carrier);
int netdev_ioctl(struct function *function, unsigned long request, struct ifreq *ifr);

#endif
