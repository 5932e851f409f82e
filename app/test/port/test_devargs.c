/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What people type is understood, and anything else is refused by name. */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tack_devargs.h"

/* In the order of tack_kinds. */
enum {
	LINK,
	NIC,
	PORT
};

static struct tack_devargs
parsed(const char *text)
{
	char error[TACK_ERROR_SIZE];
	struct tack_devargs args;

	if (tack_devargs_parse(&args, text, error) != 0)
		fail_msg("%s: %s", text, error);
	return args;
}

static void
no_devargs_mean_loopback_with_the_usual_defaults(__rte_unused void **state)
{
	static const char *const texts[] = { NULL, "", " , ", "steer=direct" };

	for (size_t i = 0; i < RTE_DIM(texts); i++) {
		struct tack_devargs args = parsed(texts[i]);

		assert_int_equal(args.rail_count, 1);
		assert_int_equal(args.rails[0].kind, LINK);
		assert_string_equal(args.rails[0].name, "");
		assert_int_equal(args.inline_modes[0].kind, TACK_INLINE_AUTO);
		assert_int_equal(tack_devargs_option(&args, "share"), TACK_KEY_AUTO);
		assert_int_equal(tack_devargs_option(&args, "min_inline"), TACK_KEY_AUTO);
		assert_int_equal(args.rxq_nodes[0], SOCKET_ID_ANY);
		assert_true(args.compress);
		assert_false(tack_devargs_option(&args, "lend") || args.handoff || args.auto_nics);
	}
}

static void
rails_keep_their_order_names_and_nodes(__rte_unused void **state)
{
	struct tack_devargs args =
		parsed("LINK = Demo @ 1 ,nic=0000:41:00.0@0x2,port=net_ring0,link=/run/a@b/s,");
	static const struct tack_rail_spec expected[] = {
		{ LINK, 1, "Demo" },
		{ NIC, 2, "0000:41:00.0" },
		{ PORT, SOCKET_ID_ANY, "net_ring0" },
		{ LINK, SOCKET_ID_ANY, "/run/a@b/s" },
	};

	assert_int_equal(args.rail_count, RTE_DIM(expected));
	assert_memory_equal(args.rails, expected, sizeof(expected));
}

static void
exchange_is_a_switch_or_a_name(__rte_unused void **state)
{
	static const struct {
		const char *text, *name;
		int value;
	} cases[] = {
		{ "exchange=off", "", 0 },
		{ "Exchange=Yes", "", 1 },
		{ "exchange= Red ", "Red", 1 },
		{ "exchange=/run/a b", "/run/a b", 1 },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		const struct tack_devargs args = parsed(cases[i].text);

		assert_int_equal(tack_devargs_option(&args, "exchange"), cases[i].value);
		assert_string_equal(tack_devargs_name(&args, "exchange"), cases[i].name);
	}
}

static void
a_side_is_a_word_and_a_label_is_any_text(__rte_unused void **state)
{
	const struct tack_devargs args = parsed("Side= B ,label=0");

	assert_int_equal(tack_devargs_option(&args, "side"), 2);
	assert_string_equal(tack_devargs_name(&args, "side"), "b");
	assert_string_equal(tack_devargs_name(&args, "label"), "0");
}

static void
spelling_is_forgiven(__rte_unused void **state)
{
	struct tack_devargs args = parsed("Cqe-Comp=OFF, lend=Yes, share=on, inline=0x80, "
					  "MIN-INLINE=018, policy=Round-Robin, steer=Hand-off, "
					  "merge=PHB, rxq-node=[ 1, auto,0, ], txq_node=3");

	assert_false(args.compress);
	assert_true(tack_devargs_option(&args, "lend") && args.handoff);
	assert_int_equal(tack_devargs_option(&args, "share"), 1);
	assert_int_equal(args.inline_modes[0].kind, TACK_INLINE_UP_TO);
	assert_int_equal(args.inline_modes[0].bytes, 128);
	assert_int_equal(tack_devargs_option(&args, "min_inline"), 18);
	assert_int_equal(args.policy, TACK_TOPO_ROUND_ROBIN);
	assert_int_equal(args.merge, TACK_TOPO_PHB);
	assert_memory_equal(args.rxq_nodes, ((int[]){ 1, -1, 0, -1 }), 4 * sizeof(int));
	assert_int_equal(args.txq_nodes[TACK_MAX_QUEUES - 1], 3);
}

static void
inline_takes_every_setting_and_a_list(__rte_unused void **state)
{
	struct tack_devargs args = parsed("inline=[ Half-To76, 100 ,none,lent,]");
	static const char *const listed[] = { "half_to76", "100", "auto", "lent", "auto" };
	char text[TACK_MODE_TEXT_SIZE], devarg[2 * TACK_MODE_TEXT_SIZE];

	for (size_t i = 0; i < RTE_DIM(listed); i++) {
		tack_inline_format(args.inline_modes[i], text);
		assert_string_equal(text, listed[i]);
	}
	for (unsigned int kind = 0; kind < TACK_RAIL_KINDS; kind++) {
		for (const char *const *name = tack_kind(kind)->rungs; *name != NULL; name++) {
			snprintf(devarg, sizeof(devarg), "inline=%s", *name);
			args = parsed(devarg);
			tack_inline_format(args.inline_modes[TACK_MAX_QUEUES - 1], text);
			assert_string_equal(text, *name);
		}
	}
}

static void
addresses_come_in_the_usual_spellings(__rte_unused void **state)
{
	static const char *const texts[] = { "mac=02:0A:00:bc:0d:ef", "mac=2-a-0-BC-D-EF",
					     "mac=020a.00bc.0def",    "mac=20a:bc:def",
					     "mac=020a00-bc0def",     "mac=020A00BC0DEF" };

	for (size_t i = 0; i < RTE_DIM(texts); i++) {
		struct tack_devargs args = parsed(texts[i]);

		assert_memory_equal(&args.address, "\x02\x0a\x00\xbc\x0d\xef", RTE_ETHER_ADDR_LEN);
	}
}

static void
lists_of_nics_imply_a_choice_by_topology(__rte_unused void **state)
{
	struct tack_devargs args = parsed("group=[ a, b ,],group=c");

	assert_true(args.auto_nics);
	assert_int_equal(args.rail_count, 0);
	assert_int_equal(args.group_count, 2);
	assert_string_equal(args.groups[0], "a,b");
	assert_string_equal(args.groups[1], "c");
	args = parsed("allow=[a,b],block=b");
	assert_true(args.auto_nics);
	assert_string_equal(args.allow, "a,b");
	assert_string_equal(args.block, "b");
}

static void
a_refusal_names_the_word(__rte_unused void **state)
{
	static const char *const cases[][2] = {
		{ "lnik=x", "unknown devarg 'lnik'" },
		{ "nic=auto,allow=a,b", "stray word 'b'" },
		{ "demo", "stray word 'demo'" },
		{ "=demo", "'demo' has no key" },
		{ "link", "link needs a value" },
		{ "link= ", "link needs a value" },
		{ "link=a inline=never", "'link=a inline=never' has a second =" },
		{ "link=inline=never", "second =" },
		{ "link=@1", "'@1'" },
		{ "link=a@", "'a@'" },
		{ "link=a@-1", "'a@-1'" },
		{ "link=a@128", "'a@128'" },
		{ "link=a@[0,1]", "'a@[0,1]'" },
		{ "port=a@[]", "'a@[]'" },
		{ "port=a@[0,x]", "or by a list such as @[0,1] for its queues" },
		{ "link=[a,b]", "'[a,b]'" },
		{ "link=a\nb", "'a?b'" },
		{ "link=a@0,link=a@1", "'a@1' is given twice" },
		{ "link=1,link=2,link=3,link=4,link=5,link=6,link=7,link=8,nic=9",
		  "'9' is one too" },
		{ "inline=sometimes", "'sometimes'; give auto, never, always, stream, a length" },
		{ "inline=[never,to77]", "'[never,to77]'" },
		{ "inline=[never,,auto]", "'[never,,auto]'" },
		{ "inline=[]", "'[]'" },
		{ "inline=hold", "'hold'" },
		{ "inline=-1", "'-1'" },
		{ "inline=65536", "'65536'" },
		{ "inline=18446744073709551617", "'18446744073709551617'" },
		{ "inline=64k", "'64k'" },
		{ "inline=0x", "'0x'" },
		{ "inline=auto,inline=never", "inline is given twice" },
		{ "lend=1,LEND=1", "lend is given twice; only link, nic, port and group may" },
		{ "lend=auto", "'auto'; give 0 or 1" },
		{ "x=1", "are link nic port inline min_inline mprq cqe_comp share lend exchange " },
		{ "exchange=[a,b]", "'[a,b]'; give 0, 1 or an arena's name" },
		{ "side=1", "'1'; give a or b" },
		{ "label=0123456789012345678901234567890123456789012345678901234567890123",
		  "give a text of 1 to 63 bytes" },
		{ "min_inline=257", "'257'" },
		{ "cqe_comp=2", "'2'; give 0 or 1" },
		{ "share=maybe", "'maybe'" },
		{ "rxq_node=[0,1,lend=1", "'rxq_node=[0,1,lend=1' lacks a closing ]" },
		{ "rxq_node=[0,,1]", "'[0,,1]'" },
		{ "rxq_node=[]", "'[]'" },
		{ "rxq_node=0]", "'0]'" },
		{ "txq_node=0,1", "stray word '1'" },
		{ "group=[a,,b]", "'[a,,b]'" },
		{ "link=a,block=b", "block filters the NICs that nic=auto" },
		{ "merge=near", "'near'" },
		{ "policy=random", "'random'" },
		{ "steer=both", "'both'" },
		{ "mac=02:00:00:00:00", "'02:00:00:00:00'" },
		{ "mac=02:00:00:00:00:01:02", "'02:00:00:00:00:01:02'" },
		{ "mac=02:00:00:00:00:100", "'02:00:00:00:00:100'" },
		{ "mac=01:00:5e:00:00:01", "unicast" },
		{ "mac=0:0:0:0:0:0", "unicast" },
		{ "mac=20a00bc0def", "'20a00bc0def'" },
	};
	char error[TACK_ERROR_SIZE];
	struct tack_devargs args;

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		if (tack_devargs_parse(&args, cases[i][0], error) == 0)
			fail_msg("'%s' was accepted", cases[i][0]);
		if (strstr(error, cases[i][1]) == NULL)
			fail_msg("'%s' gave: %s", cases[i][0], error);
	}
}

static void
mlx5s_keys_have_their_meaning_or_are_listed(__rte_unused void **state)
{
	struct tack_devargs args = parsed("nic=a,txq_inline_max=290,mprq_en=1,rxqs_min_mprq=1,"
					  "rxq_cqe_comp_en=0,txq_inline_mpw=128,txq_inline_min=18,"
					  "dv_flow_en=1,class=eth,tx_pp=0,tx_skew=-500");

	assert_false(args.compress);
	assert_int_equal(tack_devargs_option(&args, "mprq"), 1);
	assert_int_equal(tack_devargs_option(&args, "min_inline"), 18);
	assert_int_equal(args.inline_modes[TACK_MAX_QUEUES - 1].bytes, 128);
	assert_string_equal(args.unused,
			    "txq_inline_max, class, dv_flow_en, tx_pp, rxqs_min_mprq, tx_skew");

	args = parsed("nic=a,txq_inline_mpw=128,inline=always,rxq_cqe_comp_en=4,mprq_en=0");
	assert_int_equal(args.inline_modes[0].kind, TACK_INLINE_ALWAYS);
	assert_true(args.compress);
	assert_int_equal(tack_devargs_option(&args, "mprq"), 0);
	assert_string_equal(args.unused, "txq_inline_mpw");

	args = parsed("nic=a,txq_inline_mpw=128,txq_inline_max=0");
	assert_int_equal(args.inline_modes[0].kind, TACK_INLINE_UP_TO);
	assert_int_equal(args.inline_modes[0].bytes, 0);
}

static void
every_wrong_key_is_named_at_once(__rte_unused void **state)
{
	static const char *const faults[] = {
		"tx_pp=500 asks for send scheduling",
		"lend cannot be '7'",
		"dv_flow_en=2 asks for",
		"representor=vf[0-3] asks for",
		"mprq_en cannot be '2'",
		"class=vdpa asks for",
		"unknown devarg 'lnik'",
		"unknown devarg 'mprq_on'; the devargs are link ",
	};
	char error[TACK_ERROR_SIZE], text[TACK_MAX_DEVARGS * 128] = "";
	struct tack_devargs args;

	assert_int_equal(tack_devargs_parse(&args,
					    "lnik=x,tx_pp=500,lend=7,dv_flow_en=2,mprq_on=1,"
					    "representor=vf[0-3],mprq_en=2,class=vdpa",
					    error),
			 -EINVAL);
	for (size_t i = 0; i < RTE_DIM(faults); i++)
		if (strstr(error, faults[i]) == NULL)
			fail_msg("%s is not in: %s", faults[i], error);

	for (unsigned int i = 1; i < TACK_MAX_DEVARGS; i++)
		sprintf(text + strlen(text), "%s=@x%090u,", i > 1 ? "port" : "lnik", i);
	assert_int_equal(tack_devargs_parse(&args, text, error), -EINVAL);
	assert_non_null(strstr(error, "00031'"));
	assert_non_null(strstr(error, "'lnik'; the devargs are link "));
}

static void
any_text_gives_a_port_or_one_line(__rte_unused void **state)
{
	static const char *const pieces[] = {
		"link=", "nic=", "group=", "allow=", "rxq_node=", "mac=", "inline=",
		"auto",	 ",",	 ",",	   ",",	     "[",	  "]",	  "=",
		"@",	 " ",	 "\n",	   "1",	     "a",	  ":",
	};
	unsigned int seed = 1, accepted = 0;

	for (unsigned int round = 0; round < 100000; round++) {
		char text[4096] = "", error[TACK_ERROR_SIZE] = "";
		struct tack_devargs args;

		for (int words = rand_r(&seed) % 8; words > 0; words--) {
			const char *piece = pieces[rand_r(&seed) % RTE_DIM(pieces)];

			/* Now and then a long run, to reach each limit. */
			for (int n = rand_r(&seed) % 16 == 0 ? rand_r(&seed) % 600 : 1; n > 0; n--)
				strncat(text, piece, sizeof(text) - strlen(text) - 1);
		}
		if (tack_devargs_parse(&args, text, error) == 0) {
			assert_in_range(args.rail_count, !args.auto_nics, TACK_MAX_RAILS);
			if (strstr(text, "link") != NULL && strchr(text, '[') == NULL)
				assert_string_not_equal(args.rails[0].name, "");
			accepted++;
		} else {
			assert_in_range(strlen(error), 10, TACK_ERROR_SIZE - 2);
			assert_null(strchr(error, '\n'));
		}
	}
	assert_true(accepted > 1000);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_devargs_mean_loopback_with_the_usual_defaults),
		cmocka_unit_test(rails_keep_their_order_names_and_nodes),
		cmocka_unit_test(exchange_is_a_switch_or_a_name),
		cmocka_unit_test(a_side_is_a_word_and_a_label_is_any_text),
		cmocka_unit_test(spelling_is_forgiven),
		cmocka_unit_test(inline_takes_every_setting_and_a_list),
		cmocka_unit_test(addresses_come_in_the_usual_spellings),
		cmocka_unit_test(lists_of_nics_imply_a_choice_by_topology),
		cmocka_unit_test(a_refusal_names_the_word),
		cmocka_unit_test(mlx5s_keys_have_their_meaning_or_are_listed),
		cmocka_unit_test(every_wrong_key_is_named_at_once),
		cmocka_unit_test(any_text_gives_a_port_or_one_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
