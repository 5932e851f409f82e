/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* libtack_link against itself, in one thread. The tests reach into the rings only to spoil them. */

#include <errno.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include <cmocka.h>

#include <end/end.h>

#define PATIENCE_NS (60 * END_NS_PER_S)
#define BURST 100
#define IP_AT 14
#define TCP_SIZE 32
#define MSS 1000

#define UNTIL(condition)                                                                           \
	for (const uint64_t began = end_now(); !(condition); update_both())                        \
	assert_true(end_now() - began < PATIENCE_NS)

static char folder[] = "/tmp/tack-library-XXXXXX";
static struct tack_link *a, *b;
static uint8_t noise[2 * TACK_LINK_MAX_UNCUT];
static unsigned int seed = 1;

static uint32_t
draw(uint32_t below)
{
	return (uint32_t)rand_r(&seed) % below;
}

static struct tack_link *
open_end(const char *devargs, unsigned int options)
{
	char name[200], error[TACK_LINK_TEXT_SIZE];
	struct tack_link *link;

	snprintf(name, sizeof(name), "%s/link,%s", folder, devargs);
	link = tack_link_open(name, options, error);
	if (link == NULL)
		fail_msg("%s", error);
	return link;
}

static void
update_both(void)
{
	if (a != NULL)
		tack_link_wait(a, 0, 1);
	if (b != NULL)
		tack_link_update(b);
}

static void
join(unsigned int options_of_b)
{
	a = a != NULL ? a : open_end("side=a,label=first", 0);
	b = b != NULL ? b : open_end("side=b", options_of_b);
	UNTIL(tack_link_update(a) && tack_link_update(b));
}

static void
leave(struct tack_link **link)
{
	tack_link_close(*link);
	*link = NULL;
}

static int
leave_both(void **state)
{
	(void)state;
	leave(&a);
	leave(&b);
	return 0;
}

static struct tack_link_stats
stats_of(const struct tack_link *link)
{
	struct tack_link_stats stats;

	tack_link_get_stats(link, &stats);
	return stats;
}

/* Runs of one length, of any, and of the longest. */
static struct tack_link_packet
numbered(uint32_t number)
{
	const uint32_t any = number * 2654435761u >> 8;
	const uint32_t lengths[] = { 64, 1 + any % 200, 1 + any % TACK_LINK_MAX_FRAME,
				     TACK_LINK_MAX_FRAME };

	return (struct tack_link_packet){ .data = noise + number % 4099,
					  .length = lengths[number / 1500 % 4] };
}

static uint32_t
send_numbered(struct tack_link *link, uint32_t first, uint32_t count)
{
	struct tack_link_packet packets[BURST];

	for (uint32_t i = 0; i < count; i++)
		packets[i] = numbered(first + i);
	return tack_link_send(link, packets, count);
}

static uint32_t
receive_numbered(struct tack_link *link, uint32_t first, uint32_t most)
{
	struct tack_link_packet packets[BURST];
	const uint32_t count = tack_link_receive(link, packets, most);

	for (uint32_t i = 0; i < count; i++) {
		const struct tack_link_packet expected = numbered(first + i);
		const uint8_t *bytes = packets[i].data;

		assert_int_equal(packets[i].length, expected.length);
		assert_true(memcmp(bytes, expected.data, expected.length) == 0);
		for (uint32_t at = expected.length; at % LINK_LINE != 0; at++)
			assert_true(bytes[at] == 0);
	}
	return count;
}

static void
packets_arrive_whole_and_in_order_through_a_full_ring(void **state)
{
	uint32_t sent = 0, received = 0, refusals = 0;

	(void)state;
	join(0);
	for (uint32_t step = 0; received < 30000; step++) {
		const uint32_t count = 1 + draw(BURST);

		a->sending->pace.stream = draw(2) != 0;
		if (draw(4) >= (step / 300 % 2 == 0 ? 1 : 3)) {
			const uint32_t taken = send_numbered(a, sent, count);

			sent += taken;
			refusals += taken < count;
		} else {
			received += receive_numbered(b, received, count);
		}
	}
	assert_true(refusals > 0);
	assert_int_equal(stats_of(a).tx_packets, sent);
	assert_int_equal(stats_of(b).rx_packets, received);
}

static void
what_a_peer_leaves_is_delivered_or_counted(void **state)
{
	struct tack_link_state peer;

	(void)state;
	join(0);
	tack_link_get_state(b, &peer);
	assert_string_equal(peer.peer_label, "first");
	assert_int_equal(send_numbered(a, 0, 10), 10);
	assert_int_equal(send_numbered(b, 0, 7), 7);
	assert_int_equal(receive_numbered(a, 0, 2), 2);
	leave(&a);
	UNTIL(stats_of(b).tx_flushed_drops == 5);
	assert_int_equal(send_numbered(b, 0, 1), 0);
	join(0);
	assert_int_equal(send_numbered(a, 10, 5), 5);
	assert_int_equal(receive_numbered(b, 0, BURST), 10);
	assert_int_equal(receive_numbered(b, 10, BURST), 5);
}

static void
an_end_that_stands_by_takes_over(void **state)
{
	struct tack_link *next;

	(void)state;
	join(0);
	next = open_end("side=a,label=second", 0);
	for (int i = 0; i < 10; i++, update_both())
		assert_false(tack_link_update(next));
	assert_non_null(strstr(next->state.detail, "standing by"));
	leave(&a);
	a = next;
	join(0);
	assert_string_equal(b->state.peer_label, "second");
	assert_int_equal(send_numbered(a, 0, 3), 3);
	assert_int_equal(receive_numbered(b, 0, BURST), 3);
}

static bool
has_message(const struct tack_link *link)
{
	return poll(&(struct pollfd){ link->handshake.socket, POLLIN, 0 }, 1, 0) == 1;
}

static void
a_packet_wakes_only_a_sleeper(void **state)
{
	(void)state;
	join(0);
	for (uint32_t i = 0; i < 6; i += 2) {
		tack_link_update(b);
		assert_true(tack_link_arm(b, TACK_LINK_PACKETS));
		assert_false(has_message(b));
		send_numbered(a, i, 1);
		assert_true(has_message(b));
		assert_int_equal(poll(&(struct pollfd){ tack_link_fd(b), POLLIN, 0 }, 1, 0), 1);
		tack_link_update(b);
		send_numbered(a, i + 1, 1);
		assert_false(has_message(b));
		assert_false(tack_link_arm(b, TACK_LINK_PACKETS));
		assert_int_equal(receive_numbered(b, i, BURST), 2);
	}
}

static uint16_t
get16(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

static void
put16(uint8_t *at, uint32_t value)
{
	at[0] = value >> 8;
	at[1] = value;
}

static uint32_t
sum(uint32_t total, const uint8_t *bytes, uint32_t length)
{
	for (uint32_t i = 0; i < length; i++)
		total += bytes[i] << (i % 2 == 0 ? 8 : 0);
	return (total - 1) % UINT16_MAX + 1;
}

static uint32_t
pseudo_sum(const uint8_t *frame, bool ipv6, uint32_t tcp_bytes)
{
	return sum(6 + tcp_bytes, frame + IP_AT + (ipv6 ? 8 : 12), ipv6 ? 32 : 8);
}

/* With CWR, ACK, PSH and FIN, and a sequence number that wraps. */
static struct tack_link_packet
make_tcp(uint8_t *frame, bool ipv6, uint32_t payload, uint16_t segment_size)
{
	const uint32_t start = IP_AT + (ipv6 ? 40 : 20), length = start + TCP_SIZE + payload;
	uint8_t *ip = frame + IP_AT, *tcp = frame + start;

	memcpy(frame, noise, length);
	put16(ip - 2, ipv6 ? 0x86dd : 0x0800);
	ip[0] = ipv6 ? 0x60 : 0x45;
	put16(ip + (ipv6 ? 4 : 2), length - (ipv6 ? start : IP_AT));
	put16(ip + 6, ipv6 ? 0x0640 : 0x4000);
	if (!ipv6) {
		ip[9] = 6;
		put16(ip + 10, 0);
		put16(ip + 10, ~sum(0, ip, 20));
	}
	memset(tcp + 4, UINT8_MAX, 4);
	put16(tcp + 12, TCP_SIZE / 4 << 12 | 0x99);
	put16(tcp + 16, pseudo_sum(frame, ipv6, length - start));
	return (struct tack_link_packet){ frame,	length, TACK_LINK_CHECKSUM_UNDONE,
					  segment_size, start,	16,
					  ipv6 };
}

static void
check_frame(const struct tack_link_packet *got, const struct tack_link_packet *whole,
	    uint32_t index, bool last)
{
	const uint32_t start = whole->checksum_start, headers = start + TCP_SIZE;
	const uint8_t *frame = got->data, *tcp = frame + start, *first = whole->data;

	assert_int_equal(got->flags & TACK_LINK_CHECKSUM_UNDONE, 0);
	assert_int_equal(got->length, last ? whole->length - index * MSS : headers + MSS);
	assert_memory_equal(frame + headers, first + headers + index * MSS, got->length - headers);
	assert_int_equal(
		sum(pseudo_sum(frame, whole->ipv6, got->length - start), tcp, got->length - start),
		UINT16_MAX);
	assert_int_equal((uint32_t)get16(tcp + 4) << 16 | get16(tcp + 6), index * MSS - 1);
	assert_int_equal(tcp[13], 0x10 | (index == 0 ? 0x80 : 0) | (last ? 0x09 : 0));
	if (whole->ipv6) {
		assert_int_equal(get16(frame + IP_AT + 4), got->length - start);
		return;
	}
	assert_int_equal(get16(frame + IP_AT + 2), got->length - IP_AT);
	assert_int_equal(get16(frame + IP_AT + 4), (uint16_t)(get16(first + IP_AT + 4) + index));
	assert_int_equal(sum(0, frame + IP_AT, 20), UINT16_MAX);
}

static void
offloads_are_done_for_a_peer_that_takes_none(void **state)
{
	static uint8_t frame[TACK_LINK_MAX_UNCUT];
	struct tack_link_packet got[BURST];

	(void)state;
	join(0);
	for (uint32_t i = 0; i < 400; i++) {
		const uint32_t payload = i % 3 == 0 ? 1 + draw(MSS) : 1 + draw(65000);
		const uint32_t frames = (payload + MSS - 1) / MSS;
		const struct tack_link_packet whole =
			make_tcp(frame, i % 2 != 0, payload, i % 3 == 0 ? 0 : MSS);

		assert_int_equal(tack_link_send(a, &whole, 1), 1);
		assert_int_equal(tack_link_receive(b, got, BURST), frames);
		for (uint32_t k = 0; k < frames; k++)
			check_frame(&got[k], &whole, k, k + 1 == frames);
	}
}

static void
offloads_pass_to_a_peer_that_takes_them(void **state)
{
	static uint8_t frame[TACK_LINK_MAX_UNCUT];
	struct tack_link_packet sent, got[BURST];

	(void)state;
	join(TACK_LINK_OFFLOADS);
	for (uint32_t i = 0; i < 4; i++) {
		sent = make_tcp(frame, i % 2 != 0, i < 2 ? 60000 : 100, i < 2 ? MSS : 0);
		assert_int_equal(tack_link_send(a, &sent, 1), 1);
		assert_int_equal(tack_link_receive(b, got, BURST), 1);
		assert_memory_equal(got[0].data, frame, sent.length);
		assert_memory_equal(&got[0].length, &sent.length,
				    offsetof(struct tack_link_packet, ipv6) + 1 -
					    offsetof(struct tack_link_packet, length));
	}
	/* The link cannot carry so long a packet uncut. */
	sent = make_tcp(frame, true, UINT16_MAX - TCP_SIZE, MSS);
	assert_int_equal(tack_link_send(a, &sent, 1), 1);
	assert_int_equal(tack_link_receive(b, got, BURST), 66);
	check_frame(&got[65], &sent, 65, true);
}

static void
bad_packets_are_counted_and_hold_nothing_up(void **state)
{
	static uint8_t frame[TACK_LINK_MAX_UNCUT];
	const struct tack_link_packet packets[] = {
		{ .data = noise },
		{ .data = noise, .length = TACK_LINK_MAX_FRAME + 1 },
		{ .data = noise, .length = 100, .flags = 1 << 9 },
		{ .data = noise, .length = 100, .segment_size = 10 },
		{ noise, 100, TACK_LINK_CHECKSUM_UNDONE, .checksum_start = 99 },
		{ noise, 100, TACK_LINK_CHECKSUM_UNDONE, 10, 34, 16, false },
		make_tcp(frame, false, 60000, 1),
		numbered(0),
	};

	(void)state;
	join(TACK_LINK_OFFLOADS);
	assert_int_equal(tack_link_send(a, packets, 8), 8);
	assert_int_equal(stats_of(a).tx_bad_drops, 7);
	assert_int_equal(receive_numbered(b, 0, BURST), 1);
}

static void
nonsense_leads_nowhere_outside_the_ring(void **state)
{
	(void)state;
	for (int round = 0; round < 12; round++) {
		struct tack_link_packet got[BURST];

		a = open_end("side=a", 0);
		join(TACK_LINK_OFFLOADS);
		for (int step = 0; step < 2000 && !b->inbound->broken; step++) {
			const struct tack_shm_region *memory = &b->inbound->memory;
			struct link_writer *writer = &a->sending->writer;
			uint8_t *group = writer->groups + writer->head;
			uint32_t count;

			send_numbered(a, draw(3000), 1 + draw(8));
			group[draw(16)] ^= 1 << draw(8);
			count = tack_link_receive(b, got, BURST);
			for (uint32_t i = 0; i < count; i++)
				assert_in_range((const uint8_t *)got[i].data - memory->base, 0,
						memory->size - got[i].length);
		}
		assert_true(stats_of(b).rx_bad_drops > 0);
		assert_false(tack_link_update(b));
		if (round == 0) {
			assert_string_equal(b->state.detail, "the peer wrote nonsense into a ring");
			join(0);
			send_numbered(a, 0, 3);
			assert_int_equal(receive_numbered(b, 0, BURST), 3);
		}
		leave_both(NULL);
	}
}

static void
a_wrong_name_gets_one_line(void **state)
{
	static const char *const cases[][2] = {
		{ "", "name cannot be ''" },
		{ "x@y", "node cannot be 'y'" },
		{ "x,side=c", "side cannot be 'c'; give a or b" },
		{ "x,side=a,Side=a", "side is given twice" },
		{ "x,label=a\nb", "label cannot be 'a?b'" },
		{ "x,inline=never", "unknown devarg 'inline=never'" },
		{ "x side=a", "name cannot be 'x side=a'" },
		{ "/no/such/folder", "No such file" },
	};
	char error[TACK_LINK_TEXT_SIZE];

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_null(tack_link_open(cases[i][0], 0, error));
		if (strstr(error, cases[i][1]) == NULL)
			fail_msg("%s", error);
	}
	a = open_end(" SIDE = A , share=auto,lend=off,exchange=1,", 0);
	assert_int_equal(a->name.side, TACK_SHM_SIDE_A);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(packets_arrive_whole_and_in_order_through_a_full_ring,
					  leave_both),
		cmocka_unit_test_teardown(what_a_peer_leaves_is_delivered_or_counted, leave_both),
		cmocka_unit_test_teardown(an_end_that_stands_by_takes_over, leave_both),
		cmocka_unit_test_teardown(a_packet_wakes_only_a_sleeper, leave_both),
		cmocka_unit_test_teardown(offloads_are_done_for_a_peer_that_takes_none, leave_both),
		cmocka_unit_test_teardown(offloads_pass_to_a_peer_that_takes_them, leave_both),
		cmocka_unit_test_teardown(bad_packets_are_counted_and_hold_nothing_up, leave_both),
		cmocka_unit_test_teardown(nonsense_leads_nowhere_outside_the_ring, leave_both),
		cmocka_unit_test_teardown(a_wrong_name_gets_one_line, leave_both),
	};
	int failures;

	if (mkdtemp(folder) == NULL)
		return EXIT_FAILURE;
	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = 1 + draw(UINT8_MAX);
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	return failures + (rmdir(folder) != 0);
}
