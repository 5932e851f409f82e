/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* lib/topo through its header. Arguments: the sample machine, the new and the old stand-in. */

#include <dlfcn.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <infiniband/verbs.h>

#include "tack_topo.h"
#include "xml.h"

static char **paths;
static struct tack_topo *topo;
static struct tack_topo_error error;
static struct ibv_mr ordinary_region;
static struct ibv_pd domain;
static void *provider;

struct ibv_mr *
ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
		  int access)
{
	ordinary_region = (struct ibv_mr){
		.pd = pd, .length = length, .handle = fd, .lkey = offset + iova, .rkey = access
	};
	errno = EBADF;
	return fd >= 0 ? &ordinary_region : NULL;
}

static void
assert_says(const char *text, const char *part)
{
	if (strstr(text, part) == NULL)
		fail_msg("'%s' lacks '%s'", text, part);
}

static struct tack_topo_anchor
anchor_at(const char *text)
{
	struct tack_topo_anchor anchor;

	assert_int_equal(tack_topo_parse_anchor(text, &anchor, NULL), 0);
	return anchor;
}

/* As "name@node name@node ". */
static const char *
plan_for(struct tack_topo_rules rules)
{
	static char text[TACK_TOPO_TEXT_SIZE];
	struct tack_topo_choice choices[8];
	int count = tack_topo_plan(topo, &rules, choices, 8, &error), length = 0;

	for (int i = 0; i < count; i++)
		length += sprintf(text + length, "%s@%u ",
				  tack_topo_nic(topo, choices[i].nic)->name, choices[i].node);
	return count > 0 ? text : error.text;
}

static void
nodes_have_cpus_and_distances(void **state)
{
	(void)state;
	assert_int_equal(tack_topo_node_count(topo), 5);
	assert_string_equal(tack_topo_node(topo, 4)->cpus, "");
	assert_int_equal(tack_topo_cpu_node(topo, 1), 1);
	assert_int_equal(tack_topo_cpu_node(topo, 4), -ENOENT);
	assert_int_equal(tack_topo_node_distance(topo, 3, 3), 10);
	assert_int_equal(tack_topo_node_distance(topo, 3, 2), 15);
	assert_int_equal(tack_topo_node_distance(topo, 3, 1), 20);
	assert_int_equal(tack_topo_node_distance(topo, 3, 5), -ENOENT);
}

static void
a_tie_goes_to_the_least_used(void **state)
{
	static const char *const expected[] = { "mlx5_0", "mlx5_1", "mlx5_2", "mlx5_4", "mlx5_0" };
	unsigned int uses[16] = { 0 }, nic;
	struct tack_topo_request request = { .anchor = anchor_at("node:0"), .uses = uses };
	struct tack_topo_rules rules = { 0 };

	(void)state;
	for (unsigned int i = 0; i < 5; i++) {
		assert_int_equal(tack_topo_select(topo, &rules, &request, &nic, 1, NULL), 1);
		assert_string_equal(tack_topo_nic(topo, nic)->name, expected[i]);
	}
	assert_int_equal(uses[nic], 2);
}

static void
a_plan_covers_the_nodes_that_have_nics(void **state)
{
	struct tack_topo_rules all = { .merge = TACK_TOPO_SYS };
	struct tack_topo_choice few[2];

	(void)state;
	assert_string_equal(plan_for((struct tack_topo_rules){ 0 }), "mlx5_0@0 mlx5_5@2 mlx5_6@3 ");
	assert_string_equal(plan_for((struct tack_topo_rules){ .merge = TACK_TOPO_PIX,
							       .block = "[mlx5_5, 91:00.0]" }),
			    "mlx5_0@0 mlx5_1@0 ");
	assert_string_equal(plan_for((struct tack_topo_rules){ .groups = { "eth0,mlx5_6", "eno1" },
							       .n_groups = 2 }),
			    "mlx5_0@0 mlx5_6@0 eno1@1 ");
	assert_says(plan_for((struct tack_topo_rules){ .allow = "mlx5_9" }), "no NIC named");
	assert_says(plan_for((struct tack_topo_rules){ .allow = "eno1", .kinds = TACK_TOPO_RDMA }),
		    "leave no NIC");
	assert_int_equal(tack_topo_plan(topo, &all, few, 2, &error), -E2BIG);
	assert_says(error.text, "7 NICs, and the limit is 2");
}

static void
policies_deal_queues(void **state)
{
	enum tack_topo_policy local, spread;

	(void)state;
	assert_int_equal(tack_topo_parse_policy("LOCAL", &local, NULL), 0);
	assert_int_equal(tack_topo_parse_policy(" Round-Robin ", &spread, NULL), 0);
	assert_int_equal(tack_topo_parse_policy("round", &spread, &error), -EINVAL);
	assert_says(error.text, "local or round_robin");
	for (unsigned int queue = 0; queue < 4; queue++) {
		assert_int_equal(tack_topo_deal(local, 4, queue, 3), 1);
		assert_int_equal(tack_topo_deal(spread, 4, queue, 3), (1 + queue) % 3);
	}
}

/* Registers memory at the anchor through mlx5_6; the reason must have the words. */
static bool
goes_direct(const char *anchor, uint64_t iova, const char *words)
{
	struct tack_topo_dmabuf memory = {
		.fd = 7, .access = 3, .offset = 8192, .iova = iova, .length = 1 << 20
	};
	struct tack_topo_anchor where = anchor_at(anchor);
	struct ibv_device device = { .name = "mlx5_6" };
	struct ibv_context context = { .device = &device };
	struct tack_topo_dma dma;
	struct ibv_mr *region;

	assert_int_equal(tack_topo_dma_choose(topo, &context, &where, &dma), 0);
	region = tack_topo_dma_register(&domain, &memory, &dma);
	assert_says(dma.reason, words);
	assert_int_equal(dma.data_direct, region != &ordinary_region);
	assert_true(region->pd == &domain && region->length == memory.length &&
		    region->handle == 7 && region->lkey == 8192 + iova && region->rkey == 3);
	return dma.data_direct;
}

static void
load_provider(const char *path, const char *direct)
{
	provider = dlopen(path, RTLD_NOW);
	assert_non_null(provider);
	setenv("STAND_IN_DIRECT", direct, 1);
}

static int
unload_provider(void **state)
{
	(void)state;
	return dlclose(provider);
}

static void
memory_takes_the_shorter_path(void **state)
{
	(void)state;
	load_provider(paths[2], "0000:a2:00.0");
	assert_true(goes_direct("pci:a1:00.0", 0, "0000:a2:00.0 is at pix, the NIC's own"));
	assert_false(goes_direct("node:3", 0, "is at phb, the NIC's own function at phb"));
	assert_false(goes_direct("pci:13:00.0", 0, "is at sys"));
}

static void
each_obstacle_falls_back_with_its_reason(void **state)
{
	struct tack_topo_dmabuf closed = { .fd = -1 };
	struct tack_topo_dma dma = { .data_direct = true };

	(void)state;
	assert_false(goes_direct("pci:a1:00.0", 0, "libmlx5.so.1 is not loaded"));
	assert_null(tack_topo_dma_register(&domain, &closed, &dma));
	assert_int_equal(errno, EBADF);
	load_provider(paths[3], "0000:a2:00.0");
	assert_false(goes_direct("pci:a1:00.0", 0, "needs rdma-core 54"));
	dlclose(provider);
	load_provider(paths[2], "0000:a2:00.0");
	assert_false(goes_direct("pci:a1:00.0", 100, "registration failed: Operation not supp"));
	setenv("STAND_IN_DIRECT", "0000:ee:00.0", 1);
	assert_false(goes_direct("pci:a1:00.0", 0, "'0000:ee:00.0' is not in the topology"));
	setenv("STAND_IN_DIRECT", "95", 1);
	assert_false(goes_direct("pci:a1:00.0", 0, "Linux 6.12"));
	unsetenv("STAND_IN_DIRECT");
	assert_false(goes_direct("pci:a1:00.0", 0, "has no data-direct device"));
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nodes_have_cpus_and_distances),
		cmocka_unit_test(a_tie_goes_to_the_least_used),
		cmocka_unit_test(a_plan_covers_the_nodes_that_have_nics),
		cmocka_unit_test(policies_deal_queues),
		cmocka_unit_test_teardown(memory_takes_the_shorter_path, unload_provider),
		cmocka_unit_test_teardown(each_obstacle_falls_back_with_its_reason,
					  unload_provider),
	};
	int failed;

	paths = argv;
	if (argc != 4 || load_xml(&topo, argv[1], NULL) != 0)
		return EXIT_FAILURE;
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	tack_topo_free(topo);
	return failed;
}
