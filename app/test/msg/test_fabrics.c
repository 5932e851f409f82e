/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What ranks ask of NICs that Soft-RoCE cannot stand for. This file takes the place of libibverbs,
 * and each rank is a thread that sees a machine of its own. No packet moves.
 */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cmocka.h>

#include "msg.h"

#define MAX_DEVICES 4

/*
 * A machine is a word for each device, with a letter for each port: i for InfiniBand, g for that
 * with a global header, e for Ethernet, n for that without an address, and - if it is down. The
 * device w is iWARP, and x cannot be opened.
 */
struct rank {
	const char *machine;
	const char *options;
	int number;

	int error;
	char says[320];
	char nics[MAX_DEVICES + 1];
	struct ibv_qp_attr path;
	unsigned int strict_regions;
	bool fork_safe;

	struct ibv_device devices[MAX_DEVICES];
	struct ibv_device *list[MAX_DEVICES + 1];
};

static _Thread_local struct rank *self;
static char job[32];

static char
port_letter(const struct ibv_context *context, unsigned int port)
{
	return context->device->dev_name[port - 1];
}

static int
refuse_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	(void)qp;
	*bad = wr;
	return EIO;
}

static int
take_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	(void)srq, (void)wr, (void)bad;
	return 0;
}

static int
poll_nothing(struct ibv_cq *cq, int max, struct ibv_wc *wc)
{
	(void)cq, (void)max, (void)wc;
	return 0;
}

static int
notify_never(struct ibv_cq *cq, int solicited)
{
	(void)cq, (void)solicited;
	return 0;
}

#define MADE(type, ...) memcpy(malloc(sizeof(type)), &(type){ __VA_ARGS__ }, sizeof(type))
#define FREES(function, object)                                                                    \
	int function(struct ibv_##object *(object))                                                \
	{                                                                                          \
		free(object);                                                                      \
		return 0;                                                                          \
	}

FREES(ibv_close_device, context)
FREES(ibv_dealloc_pd, pd)
FREES(ibv_dereg_mr, mr)
FREES(ibv_destroy_cq, cq)
FREES(ibv_destroy_qp, qp)
FREES(ibv_destroy_srq, srq)

struct ibv_device **(ibv_get_device_list)(int *num_devices)
{
	(void)num_devices;
	return self->list;
}

void
ibv_free_device_list(struct ibv_device **list)
{
	(void)list;
}

const char *
ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

enum ibv_fork_status
ibv_is_fork_initialized(void)
{
	return self->number == 0 ? IBV_FORK_DISABLED : IBV_FORK_UNNEEDED;
}

int
ibv_fork_init(void)
{
	self->fork_safe = true;
	return 0;
}

struct ibv_context *
ibv_open_device(struct ibv_device *device)
{
	errno = EACCES;
	if (device->dev_name[0] == 'x')
		return NULL;
	return MADE(struct ibv_context, .device = device, .ops.post_send = refuse_send,
		    .ops.post_srq_recv = take_receive, .ops.poll_cq = poll_nothing,
		    .ops.req_notify_cq = notify_never);
}

int
ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	*device_attr =
		(struct ibv_device_attr){ .phys_port_cnt = strlen(context->device->dev_name) };
	return 0;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port_num,
		    struct _compat_ibv_port_attr *port_attr)
{
	struct ibv_port_attr *port = (struct ibv_port_attr *)port_attr;
	char letter = port_letter(context, port_num);

	port->state = letter == '-' ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	port->link_layer =
		strchr("ig", letter) != NULL ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
	port->flags = letter == 'g' ? IBV_QPF_GRH_REQUIRED : 0;
	return 0;
}

int
ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	(void)index;
	memset(gid, port_letter(context, port_num) != 'n', sizeof(*gid));
	return 0;
}

struct ibv_pd *
ibv_alloc_pd(struct ibv_context *context)
{
	return MADE(struct ibv_pd, .context = context);
}

struct ibv_comp_channel *
ibv_create_comp_channel(struct ibv_context *context)
{
	return MADE(struct ibv_comp_channel, .context = context, .fd = eventfd(0, EFD_CLOEXEC));
}

int
ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	close(channel->fd);
	free(channel);
	return 0;
}

struct ibv_cq *
ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
	      struct ibv_comp_channel *channel, int comp_vector)
{
	(void)cqe, (void)cq_context, (void)channel, (void)comp_vector;
	return MADE(struct ibv_cq, .context = context);
}

struct ibv_srq *
ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	(void)srq_init_attr;
	return MADE(struct ibv_srq, .context = pd->context);
}

struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	(void)iova;
	self->strict_regions += (access & IBV_ACCESS_RELAXED_ORDERING) == 0;
	return MADE(struct ibv_mr, .pd = pd, .addr = addr, .length = length);
}

/* These NICs send nothing inline. */
struct ibv_qp *
ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	errno = EINVAL;
	return qp_init_attr->cap.max_inline_data != 0 ? NULL
						      : MADE(struct ibv_qp, .context = pd->context);
}

int
ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	if ((attr_mask & IBV_QP_AV) == 0)
		return 0;
	self->path = *attr;
	return attr->ah_attr.is_global || port_letter(qp->context, attr->ah_attr.port_num) == 'i'
		       ? 0
		       : EINVAL;
}

static void *
run_rank(void *argument)
{
	const char *word;
	char options[128];
	struct tack_msg *msg;

	self = argument;
	word = self->machine;
	for (int i = 0; *word != '\0'; i++) {
		struct ibv_device *device = self->list[i] = &self->devices[i];
		size_t ports = strcspn(word, " ");

		snprintf(device->name, sizeof(device->name), "fake%d", i);
		memcpy(device->dev_name, word, ports);
		device->transport_type = *word == 'w' ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
		word += ports + (word[ports] == ' ');
	}
	snprintf(options, sizeof(options), "transport=verbs,near=node:0,%s", self->options);
	self->error = tack_msg_open(job, self->number, 2, options, &msg);
	snprintf(self->says, sizeof(self->says), "%s", tack_msg_error());
	for (unsigned int i = 0; msg != NULL && tack_msg_nic(msg, i) != NULL; i++)
		self->nics[i] = tack_msg_nic(msg, i)[strlen("fake")];
	tack_msg_close(msg);
	return NULL;
}

static void
run_job(struct rank ranks[2], const char *first, const char *second, const char *options)
{
	pthread_t thread;

	ranks[0] = (struct rank){ .machine = first, .options = options };
	ranks[1] = (struct rank){ .machine = second, .options = options, .number = 1 };
	assert_int_equal(pthread_create(&thread, NULL, run_rank, &ranks[1]), 0);
	run_rank(&ranks[0]);
	pthread_join(thread, NULL);
}

static void
ranks_take_live_nics_of_one_link_layer(void **state)
{
	static const struct {
		const char *machines[2], *options, *nics[2];
	} jobs[] = {
		{ { "i e", "i e" }, "", { "0", "0" } },
		{ { "e i", "e i" }, "", { "1", "1" } },
		{ { "i e", "e" }, "", { "1", "0" } },
		{ { "i e", "- e" }, "", { "1", "1" } },
		{ { "i -", "i -" }, "", { "0", "0" } },
		{ { "x e", "e x" }, "", { "1", "0" } },
		{ { "w e", "e n" }, "", { "1", "0" } },
		{ { "i e i -", "e i i" }, "merge=sys", { "02", "12" } },
		{ { "i e", "i e" }, "block=fake0", { "1", "1" } },
		{ { "i e", "i e" }, "group=[fake0,fake1]", { "01", "01" } },
		{ { "ie", "e" }, "", { "0", "0" } },
	};
	static struct rank ranks[2];

	(void)state;
	for (size_t i = 0; i < sizeof(jobs) / sizeof(jobs[0]); i++) {
		run_job(ranks, jobs[i].machines[0], jobs[i].machines[1], jobs[i].options);
		for (int rank = 0; rank < 2; rank++)
			if (strcmp(ranks[rank].nics, jobs[i].nics[rank]) != 0)
				fail_msg("job %zu: rank %d has '%s' (%s)", i, rank,
					 ranks[rank].nics, ranks[rank].says);
	}
	assert_int_equal(ranks[0].path.ah_attr.port_num, 2);
}

static void
ranks_that_cannot_meet_say_why(void **state)
{
	static struct rank ranks[2];

	(void)state;
	run_job(ranks, "i", "e", "");
	assert_true(ranks[0].error == -ENETUNREACH && ranks[1].error == -ENETUNREACH);
	assert_non_null(strstr(ranks[0].says, "fake0 is on InfiniBand"));
	assert_non_null(strstr(ranks[1].says, "allow="));
	run_job(ranks, "i i", "i -", "allow=fake1");
	assert_true(ranks[0].error == -ENETDOWN && ranks[1].error == -ENETDOWN);
	assert_string_equal(ranks[1].says, "fake1 has no active port");
}

static void
paths_suit_the_port_and_the_options(void **state)
{
	static struct rank ranks[2];
	const struct ibv_qp_attr *path = &ranks[0].path; /* to rank 1 */

	(void)state;
	run_job(ranks, "i", "g", "");
	assert_true(ranks[0].error == 0 && path->ah_attr.is_global);
	run_job(ranks, "i", "i", "");
	assert_true(ranks[0].error == 0 && !path->ah_attr.is_global);
	run_job(ranks, "e", "e", "service_level=3,traffic_class=106,pkey_index=2");
	assert_true(path->ah_attr.sl == 3 && path->ah_attr.grh.traffic_class == 106 &&
		    path->pkey_index == 2);
}

static void
buffers_are_relaxed_and_survive_a_fork(void **state)
{
	static struct rank ranks[2];

	(void)state;
	run_job(ranks, "i", "i", "");
	/* The one that is not holds the flags that peers write. */
	assert_true(ranks[0].error == 0 && ranks[0].strict_regions == 1);
	assert_true(ranks[0].fork_safe && !ranks[1].fork_safe);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ranks_take_live_nics_of_one_link_layer),
		cmocka_unit_test(ranks_that_cannot_meet_say_why),
		cmocka_unit_test(paths_suit_the_port_and_the_options),
		cmocka_unit_test(buffers_are_relaxed_and_survive_a_fork),
	};

	/* The host's own NICs stay out of it. */
	setenv("HWLOC_SYNTHETIC", "pu:1", 1);
	setenv("HWLOC_THISSYSTEM", "1", 1);
	/* So that rank 0 does not add it while rank 1 reads the environment. */
	setenv("RDMAV_HUGEPAGES_SAFE", "1", 1);
	snprintf(job, sizeof(job), "fabrics-%d", (int)getpid());
	return cmocka_run_group_tests(tests, NULL, NULL);
}
