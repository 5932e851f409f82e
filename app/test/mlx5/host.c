/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What the ConnectX rail takes from the machine, and what it costs the kernel. It needs
 * `cxsim --functions=4 --virtual=1`. With the argument "exit" it exits with a port open instead.
 */

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include <net/if.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <infiniband/verbs.h>

#include <rte_eal.h>
#include <rte_malloc.h>
#include <rte_pmd_tack.h>

#include "rig.h"

#define PAGE 4096
#define FIRST_PORT 5000

/* Runs cxsim's own program. Returns the value of the counter that is named, if any. */
static uint64_t
cxsim(const char *option, const char *counter)
{
	char line[128];
	uint64_t value = 0;
	FILE *output;

	snprintf(line, sizeof(line), "\"$CXSIM\" %s", option);
	output = popen(line, "r"); /* NOLINT(cert-env33-c) */
	assert_non_null(output);
	while (fgets(line, sizeof(line), output) != NULL)
		if (counter != NULL && strncmp(line, counter, strlen(counter)) == 0)
			value = strtoull(line + strlen(counter), NULL, 10);
	assert_ok(pclose(output));
	return value;
}

static struct ifreq
ask(const char *name, unsigned long command, struct ifreq request)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	assert_ok(ioctl(fd, command, &request));
	close(fd);
	return request;
}

#define MTU_OF(name) ask(name, SIOCGIFMTU, (struct ifreq){ 0 }).ifr_mtu
#define IS_UP(name) ((ask(name, SIOCGIFFLAGS, (struct ifreq){ 0 }).ifr_flags & IFF_UP) != 0)
#define SET_MTU(name, mtu) ask(name, SIOCSIFMTU, (struct ifreq){ .ifr_mtu = (mtu) })
#define SET_FLAGS(name, flags) ask(name, SIOCSIFFLAGS, (struct ifreq){ .ifr_flags = (flags) })

static int
reset_machine(void **state)
{
	int ret = dismantle(state);

	cxsim("--flows=100000", NULL);
	SET_MTU("cxsim0", RTE_ETHER_MTU);
	SET_FLAGS("cxsim0", IFF_UP);
	return ret;
}

static void
one_nic_is_one_rail_by_any_name(void **state __rte_unused)
{
	assert_int_not_equal(try_attach(A, "nic=mlx5_0,nic=c0:00.0"), 0);
	assert_int_not_equal(try_attach(A, "nic=cxsim0,nic=mlx5_2,nic=0000:C0:00.0"), 0);
	assert_ok(try_attach(A, "nic=mlx5_0"));
	assert_int_not_equal(try_attach(B, "nic=cxsim0"), 0);
	detach(A);
	assert_ok(try_attach(B, "nic=cxsim0"));
}

static void
auto_takes_what_other_ports_have_left(void **state __rte_unused)
{
	struct rte_pmd_tack_rail_info rail;

	assert_ok(try_attach(A, "nic=auto"));
	assert_ok(try_attach(B, "nic=auto"));
	assert_ok(rte_pmd_tack_get_rail(rig.port[B], 0, &rail));
	assert_string_equal(rail.name, "mlx5_1");
	assert_int_not_equal(rte_eal_hotplug_add("vdev", "net_tack_third", "nic=auto"), 0);
}

static void
a_forked_child_holds_no_nic(void **state __rte_unused)
{
	int ends[2], ret;
	pid_t child;

	attach(A, NULL);
	assert_ok(pipe(ends));
	child = fork();
	if (child == 0) {
		close(ends[1]);
		_exit((int)read(ends[0], &ret, 1));
	}
	detach(A);
	ret = try_attach(A, "nic=mlx5_0");
	close(ends[0]);
	close(ends[1]);
	waitpid(child, NULL, 0);
	assert_ok(ret);
}

static void
the_mtu_is_adopted_and_never_lowered(void **state __rte_unused)
{
	uint16_t mtu;

	SET_MTU("cxsim0", 4000);
	attach(A, NULL);
	assert_ok(rte_eth_dev_get_mtu(rig.port[A], &mtu));
	assert_int_equal(mtu, 4000);
	configure(A, &(struct shape){ 0 });
	assert_int_equal(MTU_OF("cxsim0"), 4000);
	assert_ok(rte_eth_dev_set_mtu(rig.port[A], 9000));
	assert_int_equal(MTU_OF("cxsim0"), 9000);
	detach(A);
	assert_int_equal(MTU_OF("cxsim0"), 4000);
}

static void
an_administrators_later_mtu_stays(void **state __rte_unused)
{
	attach(A, NULL);
	configure(A, &(struct shape){ .mtu = 2000 });
	SET_MTU("cxsim0", 3000);
	detach(A);
	assert_int_equal(MTU_OF("cxsim0"), 3000);
}

static void
the_up_state_is_put_back(void **state __rte_unused)
{
	attach(A, NULL);
	assert_ok(rte_eth_dev_set_link_down(rig.port[A]));
	assert_false(IS_UP("cxsim0"));
	detach(A);
	assert_true(IS_UP("cxsim0"));

	SET_FLAGS("cxsim0", 0);
	attach(A, NULL);
	assert_true(IS_UP("cxsim0"));
	detach(A);
	assert_false(IS_UP("cxsim0"));
	assert_int_not_equal(try_attach(A, "nic=mlx5_0,nic=absent"), 0);
	assert_false(IS_UP("cxsim0"));
}

static int
restore_names(void **state)
{
	cxsim("--rename=2:spare --rename=0:aside --rename=0:cxsim0 --rename=2:cxsim2", NULL);
	return reset_machine(state);
}

/* Another interface even takes the old name. */
static void
a_renamed_interface_is_followed(void **state __rte_unused)
{
	open_link(&(struct shape){ 0 });
	cxsim("--rename=0:uplink --rename=2:cxsim0", NULL);
	assert_true(link_is_up(A));
	assert_ok(rte_eth_dev_set_mtu(rig.port[A], 2000));
	assert_int_equal(MTU_OF("uplink"), 2000);
	assert_int_equal(MTU_OF("cxsim0"), RTE_ETHER_MTU);
	assert_traffic_flows(A, 0);
	detach(A);
	assert_int_equal(MTU_OF("uplink"), RTE_ETHER_MTU);
}

static bool
reaches_b(struct rte_ether_addr address)
{
	struct spec spec = spec_of_length(RTE_ETHER_MIN_LEN), follower = spec;

	spec.dst = address;
	assert_ok(rte_eth_macaddr_get(rig.port[B], &follower.dst));
	return gets_through(&spec, &follower);
}

static void
a_virtual_function_gets_what_its_filters_pass(void **state __rte_unused)
{
	struct rte_ether_addr unicast = { { 2, 0, 0, 0, 0, 9 } },
			      group = { { 1, 0, 0x5e, 0, 0, 9 } };

	open_link(&(struct shape){ 0 });
	assert_ok(rte_eth_promiscuous_enable(rig.port[B]));
	assert_true(reaches_b(unicast));
	assert_ok(rte_eth_promiscuous_disable(rig.port[B]));
	assert_false(reaches_b(unicast) || reaches_b(group));
	assert_ok(rte_eth_dev_mac_addr_add(rig.port[B], &unicast, 0));
	assert_ok(rte_eth_allmulticast_enable(rig.port[B]));
	assert_true(reaches_b(unicast) && reaches_b(group));
	assert_ok(rte_eth_allmulticast_disable(rig.port[B]));
	assert_ok(rte_eth_dev_set_mc_addr_list(rig.port[B], &group, 1));
	assert_true(reaches_b(group));
}

static void
a_change_that_the_card_has_no_room_for_changes_nothing(void **state __rte_unused)
{
	struct rte_ether_addr first = { { 2, 0, 0, 0, 0, 8 } }, second = { { 2, 0, 0, 0, 0, 9 } };

	open_link(&(struct shape){ 0 });
	assert_ok(rte_eth_promiscuous_disable(rig.port[B]));
	cxsim("--flows=3", NULL); /* with its own address and broadcast */
	assert_ok(rte_eth_dev_mac_addr_add(rig.port[B], &first, 0));
	assert_int_equal(rte_eth_dev_mac_addr_add(rig.port[B], &second, 0), -ENOSPC);
	assert_int_equal(rte_eth_promiscuous_enable(rig.port[B]), -ENOSPC);
	assert_true(reaches_b(first));
	assert_false(reaches_b(second));
	assert_ok(rte_eth_dev_mac_addr_remove(rig.port[B], &first));
	assert_ok(rte_eth_dev_mac_addr_add(rig.port[B], &second, 0));
	assert_true(reaches_b(second));
}

static struct rte_flow *
add_rule(uint16_t udp_port, uint16_t queue, uint32_t priority)
{
	const struct rte_flow_item_udp udp = { .hdr.dst_port = rte_cpu_to_be_16(udp_port) };
	const struct rte_flow_item_udp mask = { .hdr.dst_port = UINT16_MAX };
	const struct rte_flow_item pattern[] = {
		{ .type = RTE_FLOW_ITEM_TYPE_ETH },
		{ .type = RTE_FLOW_ITEM_TYPE_IPV4 },
		{ .type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &mask },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	const struct rte_flow_action actions[] = {
		{ RTE_FLOW_ACTION_TYPE_MARK, &(struct rte_flow_action_mark){ queue } },
		{ RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue){ queue } },
		{ RTE_FLOW_ACTION_TYPE_END, NULL },
	};
	const struct rte_flow_attr attr = { .ingress = 1, .priority = priority };
	struct rte_flow *flow = rte_flow_create(rig.port[B], &attr, pattern, actions, NULL);

	assert_non_null(flow);
	return flow;
}

static void
a_rule_costs_only_its_own_commands(void **state __rte_unused)
{
	const unsigned int rules = 100;
	uint64_t before;

	open_ends(&(struct shape){ 0 }, &(struct shape){ .rxqs = 8, .rss = RSS_ALL });
	before = cxsim("--counters", "mlx5_1 commands");
	for (unsigned int i = 0; i < rules; i++)
		add_rule(FIRST_PORT + i, i % 8, 0);
	assert_in_range(cxsim("--counters", "mlx5_1 commands") - before, rules, 3 * rules);
}

/* Rules for one port overlap, so they move each other between levels. Rule p leads to queue p + 1.
 */
static void
rules_hold_through_random_changes(void **state __rte_unused)
{
	struct rte_flow *flows[4][3] = { 0 };
	unsigned int seed = 7;

	open_ends(&(struct shape){ 0 }, &(struct shape){ .rxqs = 4 });
	for (unsigned int step = 0; step < 200; step++) {
		unsigned int port = rand_r(&seed) % 4, priority = rand_r(&seed) % 3;
		struct rte_flow **flow = &flows[port][priority];

		if (*flow != NULL)
			assert_ok(rte_flow_destroy(rig.port[B], *flow, NULL));
		*flow = *flow != NULL ? NULL : add_rule(FIRST_PORT + port, priority + 1, priority);
		if (rand_r(&seed) % 4 == 0)
			assert_ok(rand_r(&seed) % 2 == 0
					  ? rte_eth_promiscuous_enable(rig.port[B])
					  : rte_eth_promiscuous_disable(rig.port[B]));
		for (port = 0; port < 4; port++) {
			struct spec spec = spec_of_length(RTE_ETHER_MIN_LEN);

			spec.dst_port = FIRST_PORT + port;
			assert_ok(rte_eth_macaddr_get(rig.port[B], &spec.dst));
			cross(mbuf_of(rig.pool, &spec, 0));
			for (priority = 0; priority < 3 && flows[port][priority] == NULL;)
				priority++;
			assert_int_equal(rig.queues[0], (priority + 1) % 4);
		}
	}
	assert_int_equal(xstat_of(B, "rx_handoff_packets"), 0);
	assert_int_equal(stats_of(B).ipackets, stats_of(A).opackets);
}

static void
statistics_seldom_ask_the_firmware_but_a_reset_does(void **state __rte_unused)
{
	const char *reads = "mlx5_0 statistics_reads";
	uint64_t before, began;

	open_link(&(struct shape){ 0 });
	before = cxsim("--counters", reads);
	began = now_ms();
	for (unsigned int i = 0; i < 1000; i++)
		stats_of(A);
	assert_in_range(cxsim("--counters", reads) - before, 0, 5 + (now_ms() - began) / MS_PER_S);
	before = cxsim("--counters", reads);
	assert_ok(rte_eth_stats_reset(rig.port[A]));
	assert_int_equal(cxsim("--counters", reads), before + 1);
}

/* The card's counter is read first, then a burst, and then the counter again at the stop. */
static void
a_frame_beyond_its_buffers_counts_once(void **state)
{
	const struct spec spec = spec_of_length(RTE_ETHER_MTU);
	uint64_t before = cxsim("--counters", "mlx5_1 rx_too_long");

	cxsim(*state, NULL);
	open_ends(&(struct shape){ 0 }, &(struct shape){ .rx_pool = make_pool(4096, 1024) });
	for (uint64_t sent = 1; sent <= 2; sent++) {
		struct rte_mbuf *pkt = mbuf_of(rig.pool, &spec, 0);

		assert_int_equal(rte_eth_tx_burst(rig.port[A], 0, &pkt, 1), 1);
		WAIT_FOR(cxsim("--counters", "mlx5_1 rx_too_long") == before + sent);
		if (sent == 1)
			WAIT_FOR(stats_of(B).ierrors == 1);
		cross(mbuf_of_bytes(rig.pool, frame_of(&spec)->bytes, RTE_ETHER_MIN_LEN, 0));
	}
	assert_ok(rte_eth_dev_stop(rig.port[B]));
	assert_int_equal(stats_of(B).ierrors, 2);
}

static void
keep(void *address __rte_unused, void *unused __rte_unused)
{
}

/* As on a kernel that needs none. With it, libibverbs reads all mappings at each registration. */
int
ibv_fork_init(void)
{
	return 0;
}

/* As when EAL's heap grows a page at a time, which needs huge pages. */
static void
over_a_thousand_regions_all_have_keys(void **state __rte_unused)
{
	const size_t pages = 1200;
	uint8_t *memory = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	static struct rte_mbuf_ext_shared_info shared = { .free_cb = keep };
	const struct spec spec = spec_of_length(RTE_ETHER_MIN_LEN);

	open_link(&(struct shape){ .devargs = "inline=never" });
	assert_ok(rte_extmem_register(memory, pages * PAGE, NULL, 0, PAGE));
	/* In no order. */
	for (size_t i = 0; i < pages; i++)
		assert_ok(rte_dev_dma_map(rig.info[A].device, memory + i * 7 % pages * PAGE, 0,
					  PAGE));
	rte_mbuf_ext_refcnt_set(&shared, UINT16_MAX);
	for (size_t i = 0; i < pages; i += 13) {
		struct rte_mbuf *pkt = rte_pktmbuf_alloc(rig.pool);

		rte_pktmbuf_attach_extbuf(pkt, memory + i * PAGE, 0, PAGE, &shared);
		memcpy(rte_pktmbuf_append(pkt, RTE_ETHER_MIN_LEN), frame_of(&spec)->bytes,
		       RTE_ETHER_MIN_LEN);
		cross(pkt);
	}
	assert_int_equal(xstat_of(A, "tx_inline_packets"), 0);
	assert_int_equal(cxsim("--counters", "mlx5_0 violations"), 0);
	detach(A);
	assert_ok(rte_extmem_unregister(memory, pages * PAGE));
	munmap(memory, pages * PAGE);
}

static unsigned int relaxed_regions;

/* libibverbs keeps optional flags from a kernel such as cxsim's, so they are seen on their way in.
 */
struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	__typeof__(ibv_reg_mr_iova2) *real = dlsym(RTLD_NEXT, __func__);

	relaxed_regions += (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
	return real(pd, addr, length, iova, access);
}

static void
packet_memory_has_relaxed_ordering(void **state __rte_unused)
{
	relaxed_regions = 0;
	open_end(A, &(struct shape){ 0 });
	assert_true(relaxed_regions >= 2); /* EAL's memory, and the Tx queue's own */
}

static char logged[4096];
static FILE *log_file;

static void
begin_logging(void)
{
	memset(logged, 0, sizeof(logged));
	log_file = fmemopen(logged, sizeof(logged) - 1, "w");
	rte_openlog_stream(log_file);
}

static bool
has_logged(const char *text)
{
	rte_openlog_stream(NULL);
	fclose(log_file);
	return strstr(logged, text) != NULL;
}

/*
 * EAL's interrupt thread makes its epoll instance anew when a callback comes or goes, and panics
 * if it cannot. Here it waits instead, until the test has put the limit back.
 */
int
epoll_create(int size __rte_unused)
{
	int fd;

	while ((fd = epoll_create1(0)) < 0 && errno == EMFILE)
		usleep(1000);
	return fd;
}

static void
a_lack_of_descriptors_is_named(void **state)
{
	struct rlimit limit;
	int ret = -1;

	attach(B, NULL);
	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	for (rlim_t spare = 0; ret != 0; spare++) {
		int lowest = open("/", O_RDONLY);

		close(lowest);
		begin_logging();
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ lowest + spare, limit.rlim_max });
		ret = try_attach(A, *state);
		setrlimit(RLIMIT_NOFILE, &limit);
		if (!has_logged("Too many open files") && ret != 0)
			fail_msg("%s", logged);
	}
}

static void
a_lack_of_eals_memory_is_named(void **state __rte_unused)
{
	void *hoard[512];
	size_t count = 0;
	int ret;

	attach(A, NULL);
	configure(A, &(struct shape){ .descriptors = 8192, .txqs = 4, .no_rx = true });
	while (count < RTE_DIM(hoard) && (hoard[count] = rte_malloc(NULL, 1 << 20, 0)) != NULL)
		count++;
	begin_logging();
	ret = rte_eth_dev_start(rig.port[A]);
	while (count > 0)
		rte_free(hoard[--count]);
	assert_true(has_logged("EAL's heap is full") && strstr(logged, "ulimit") == NULL);
	assert_int_equal(ret, -ENOMEM);
	assert_ok(rte_eth_dev_start(rig.port[A]));
}

#define CASE(test) cmocka_unit_test_teardown(test, reset_machine)

int
main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		CASE(one_nic_is_one_rail_by_any_name),
		CASE(auto_takes_what_other_ports_have_left),
		CASE(a_forked_child_holds_no_nic),
		CASE(the_mtu_is_adopted_and_never_lowered),
		CASE(an_administrators_later_mtu_stays),
		CASE(the_up_state_is_put_back),
		cmocka_unit_test_teardown(a_renamed_interface_is_followed, restore_names),
		CASE(a_virtual_function_gets_what_its_filters_pass),
		CASE(a_change_that_the_card_has_no_room_for_changes_nothing),
		CASE(a_rule_costs_only_its_own_commands),
		CASE(rules_hold_through_random_changes),
		CASE(statistics_seldom_ask_the_firmware_but_a_reset_does),
		TEST_WITH(a_frame_beyond_its_buffers_counts_once, "--quiet-too-long=1"),
		TEST_WITH(a_frame_beyond_its_buffers_counts_once, "--quiet-too-long=0"),
		CASE(over_a_thousand_regions_all_have_keys),
		CASE(packet_memory_has_relaxed_ordering),
		TEST_WITH(a_lack_of_descriptors_is_named, "nic=mlx5_0"),
		TEST_WITH(a_lack_of_descriptors_is_named, "nic=auto"),
		CASE(a_lack_of_eals_memory_is_named),
	};
	int used = rte_eal_init(argc, argv), failed;

	if (used < 0 || getenv("CXSIM") == NULL)
		return 2;
	rig.devargs[A] = "nic=mlx5_0";
	rig.devargs[B] = "nic=mlx5_1";
	if (argv[used + 1] != NULL && strcmp(argv[used + 1], "exit") == 0) {
		open_end(A, &(struct shape){ .mtu = 2000 });
		return rte_eth_dev_set_link_down(rig.port[A]) != 0;
	}
	cmocka_set_test_filter(argv[used + 1]);
	failed = cmocka_run_group_tests_name("mlx5-host", tests, NULL, NULL);
	rte_eal_cleanup();
	return failed != 0;
}
