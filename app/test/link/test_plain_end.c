/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * One end of a link, made of lib/link and libc alone. The other end is a real port, in a link-end
 * process that sends back what it receives. Arguments: that program, and the driver's folder.
 */

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

#include <link_handshake.h>
#include <link_pages.h>
#include <link_report.h>

#define PACKETS 5000 /* many laps of this end's ring, and more than one of the port's */
#define DEPTH 256
#define LONGEST 1514
#define PATIENCE_S 60

#define ok(call) assert_int_equal(call, 0)

static const char *program, *driver_folder;
static char folder[] = "/tmp/tack-plain-XXXXXX";
static char path[TACK_SHM_PATH_SIZE];
static pid_t port;
static int port_input;
static FILE *port_output;
static time_t deadline;

static struct tack_shm_meeting meeting;
static struct link_handshake handshake;
static struct tack_shm_region outbound, inbound;
static struct link_writer writer;
static struct link_reader reader;
static struct link_spare spare;
static int held_pipe; /* tells the port that its rings are still in use */

static int
start_port(void **state)
{
	char devargs[sizeof(path) + 32], lcores[32];
	int input[2], output[2], ledger;

	(void)state;
	assert_non_null(mkdtemp(folder));
	snprintf(path, sizeof(path), "%s/link", folder);
	snprintf(devargs, sizeof(devargs), "--vdev=net_tack0,link=%s", path);
	snprintf(lcores, sizeof(lcores), "--lcores=0@%d", sched_getcpu());
	ledger = tack_shm_file_create("ledger", LINK_SLACK);
	assert_true(ledger >= 0);
	ok(pipe2(input, O_CLOEXEC) | pipe2(output, O_CLOEXEC));
	assert_true(dprintf(input[1], "forward\n") > 0);
	port = fork();
	if (port == 0) {
		const char *usual = getenv("LD_LIBRARY_PATH");
		char *libraries, *ledger_path;

		if (asprintf(&libraries, "%s:%s", driver_folder, usual ? usual : "") < 0 ||
		    asprintf(&ledger_path, "/proc/self/fd/%d", dup(ledger)) < 0)
			_exit(EXIT_FAILURE);
		setenv("LD_LIBRARY_PATH", libraries, 1);
		dup2(input[0], STDIN_FILENO);
		dup2(output[1], STDOUT_FILENO);
		execl(program, program, lcores, "--no-pci", "--no-huge", "-m64", "--no-shconf",
		      "--no-telemetry", "--log-level=lib.eal:4", "-d", "librte_net_tack.so",
		      devargs, "--", ledger_path, NULL);
		_exit(EXIT_FAILURE);
	}
	close(input[0]);
	close(output[1]);
	close(ledger);
	port_output = fdopen(output[0], "r");
	port_input = input[1];
	deadline = time(NULL) + PATIENCE_S;
	return port < 0;
}

static int
stop_port(void **state)
{
	int status = -1;

	(void)state;
	close(port_input);
	waitpid(port, &status, 0);
	fclose(port_output);
	tack_shm_meeting_leave(&meeting);
	return rmdir(folder) != 0 || status != 0;
}

static void
idle(void)
{
	assert_true(time(NULL) < deadline);
	ok(waitpid(port, NULL, WNOHANG));
	usleep(100);
}

/* It reports once when it has started, and again when it has taken its command. */
static void
await_forwarding(void)
{
	for (int reports = 0, letter; reports < 2; reports += letter == '}') {
		letter = fgetc(port_output);
		assert_int_not_equal(letter, EOF);
	}
}

static void
send_rings(void)
{
	const struct link_layout layout = { LINK_MIN_RING, DEPTH, 1, handshake.theirs.rxq_count,
					    0 };
	const int memory = tack_shm_region_create(&outbound, "plain", link_layout_size(&layout));
	int ends[2];

	assert_true(memory >= 0);
	ok(pipe(ends));
	writer = link_writer_of(outbound.base, &layout, 0, 0);
	ok(link_handshake_send_rings(&handshake, &layout, (int[]){ memory, ends[1] }));
	close(memory);
	close(ends[1]);
}

static void
take_rings(struct link_event *event)
{
	const struct link_layout layout =
		link_handshake_peer_layout(&handshake, &event->message.rings);

	ok(link_pages_attach(&inbound, event->fds.fds[0], &layout));
	held_pipe = event->fds.fds[--event->fds.count];
	link_reader_init(&reader, inbound.base, &layout, 0, 0);
	spare = link_spare_of(inbound.base, &layout, 0);
	link_handshake_took_rings(&handshake);
}

static void
connect_to_port(void)
{
	struct link_hello hello = { .txq_count = 1, .rxq_count = 1, .rx_descriptors = DEPTH };
	struct link_event event;
	int socket;

	ok(tack_shm_meeting_join(&meeting, path, TACK_SHM_ANY_SIDE, LINK_GREETING));
	while ((socket = tack_shm_meeting_try(&meeting)) == -EAGAIN)
		idle();
	hello.offers = link_memory_offers(&meeting.peer, false, false);
	ok(link_handshake_begin(&handshake, socket, socket, &hello));
	while (!link_handshake_is_done(&handshake)) {
		const int error = link_handshake_next(&handshake, &event);

		if (error == -EAGAIN) {
			idle();
			continue;
		}
		ok(error);
		if (event.message.type == LINK_HELLO)
			send_rings();
		else if (event.message.type == LINK_RINGS)
			take_rings(&event);
		else if (event.message.type == LINK_STEERING)
			ok(link_handshake_took_steering(&handshake));
		tack_shm_fds_close(&event.fds);
		if (link_handshake_wants_steering(&handshake))
			ok(link_handshake_send_steering(&handshake, 0, -1));
		ok(link_handshake_send_ready(&handshake));
	}
}

/* Returns its length. */
static uint32_t
make_frame(uint8_t frame[LONGEST], uint32_t number)
{
	const uint32_t length = 60 + number * 97 % (LONGEST - 59);

	for (uint32_t at = 0; at < length; at++)
		frame[at] = (uint8_t)(number * 31 + at + (number >> 8));
	return length;
}

static bool
send_packet(uint32_t number)
{
	const uint32_t most = link_report_bytes(1) + LINK_LINES(LONGEST);
	uint8_t frame[LONGEST];
	const uint32_t length = make_frame(frame, number);
	uint32_t word;
	const struct link_group group = { 1, link_report_inline(&word, 0, length),
					  LINK_LINES(length), 0 };

	assert_true(link_writer_look(&writer));
	if (link_writer_in_flight(&writer) == writer.depth || link_writer_room(&writer) < 2 * most)
		return false;
	if (link_writer_group_room(&writer) < most)
		link_writer_write_empty_group(&writer, writer.size - writer.head);
	memcpy(link_report_write_group(&writer, &group, &word), frame, length);
	link_writer_publish(&writer);
	return true;
}

static bool
receive_packet(uint32_t number)
{
	static const struct link_import no_imports[LINK_MAX_REGIONS];
	struct link_packet packet;
	uint8_t frame[LONGEST];

	assert_true(link_reader_look(&reader));
	if (reader.left == 0 && !link_reader_open_group(&reader))
		return false;
	assert_true(link_report_decode(&reader, no_imports, &spare, false, &packet));
	assert_int_equal(packet.length, make_frame(frame, number));
	assert_memory_equal(packet.segments[0].bytes, frame, packet.length);
	link_report_pass(&reader, &packet);
	link_reader_publish(&reader);
	return true;
}

static void
packets_go_to_a_port_and_come_back(void **state)
{
	uint32_t sent = 0, received = 0, unseen;

	(void)state;
	await_forwarding();
	connect_to_port();
	while (received < PACKETS) {
		while (sent < PACKETS && send_packet(sent))
			sent++;
		if (!receive_packet(received))
			idle();
		else
			received++;
	}
	assert_true(link_writer_look(&writer) && link_writer_settle(&writer, &unseen));
	assert_int_equal(unseen, 0);
	assert_true(link_reader_settle(&reader));
	close(held_pipe);
	tack_shm_hang_up(handshake.socket);
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(packets_go_to_a_port_and_come_back, start_port,
						stop_port),
	};

	if (argc != 3) {
		fprintf(stderr, "usage: %s LINK-END DRIVER-FOLDER\n", argv[0]);
		return EXIT_FAILURE;
	}
	program = argv[1];
	driver_folder = argv[2];
	return cmocka_run_group_tests(tests, NULL, NULL);
}
