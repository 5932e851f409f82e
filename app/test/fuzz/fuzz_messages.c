/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * libFuzzer harness for a link's control messages. It plays the peer over a socket pair, and does
 * the work of the link's thread itself, so that an input always takes the same path.
 *
 * Random bytes would never get past the first message, so each step is a sound message of some type
 * with a few edits and a choice of descriptors. Bursts run between the steps. Whatever was said,
 * every descriptor, mapping and mbuf must be gone at the end.
 */

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_eal.h>

#include "fuzz.h"
#include "link/link_rail.h"
#include "logs.h"

#define QUEUES 2
#define BURST 4
#define FILE_SIZE (4u << 20)
#define PAGE 4096
#define MOST_FDS 4
#define RUNS_PER_AUDIT 128

enum file {
	FILE_SEALED,
	FILE_UNSEALED,
	FILE_SHORT,
	FILE_READ_ONLY,
	FILE_PIPE,
	FILES
};

static struct tack_rail rail;
static struct tack_rail_rxq rxqs[QUEUES];
static struct tack_rail_txq txqs[QUEUES];
static struct link_rail *ours;
static struct rte_mempool *pool;
static struct tack_steering table;
static int files[FILES];
static int peer; /* its socket */

static void
ignore_rail(struct tack_rail *ignored __rte_unused)
{
}

static void
wake(struct tack_rail *ignored __rte_unused, uint16_t rxq)
{
	require(rxq < QUEUES);
}

static int
make_file(size_t size, bool sealed)
{
	const int fd = memfd_create("peer", MFD_ALLOW_SEALING);

	require(fd >= 0 && ftruncate(fd, (off_t)size) == 0);
	require(!sealed || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
	return fd;
}

static void
make_files(void)
{
	int ends[2];

	files[FILE_SEALED] = make_file(FILE_SIZE, true);
	files[FILE_UNSEALED] = make_file(FILE_SIZE, false);
	files[FILE_SHORT] = make_file(PAGE, true);
	files[FILE_READ_ONLY] = make_file(FILE_SIZE, true);
	require(fcntl(files[FILE_READ_ONLY], F_ADD_SEALS, F_SEAL_WRITE) == 0 && pipe(ends) == 0);
	files[FILE_PIPE] = ends[1];
	tack_steering_init(&table);
	table.rss[0].types = TACK_RSS_COMMON;
}

/* Started but set down, so that its thread sleeps. */
static void
start_link(void)
{
	static const struct tack_rail_host host = { .state_changed = ignore_rail,
						    .wake = wake,
						    .quiesce = ignore_rail };
	const struct tack_rail_settings settings = { .mtu = RTE_ETHER_MTU, .compress = true };
	struct tack_rail_conf conf = { .rxq_count = QUEUES,
				       .txq_count = QUEUES,
				       .rx_interrupts = true };

	for (int i = 0; i < QUEUES; i++) {
		rxqs[i].pool = pool;
		rxqs[i].descriptors = txqs[i].descriptors = 64;
		tack_tuner_set_mode(&txqs[i].tuner,
				    (struct tack_inline_mode){ .kind = TACK_INLINE_NEVER });
		tack_tuner_start(&txqs[i].tuner, &(struct tack_tuning){ 0 }, i, 0);
		conf.rxqs[i] = &rxqs[i];
		conf.txqs[i] = &txqs[i];
	}
	rail = (struct tack_rail){ .ops = &tack_link_rail, .host = &host, .node = SOCKET_ID_ANY };
	require(rail.ops->open(&rail, &(struct tack_rail_options){
					      .values = { [LINK_KEY_SHARE] = TACK_KEY_AUTO,
							  [LINK_KEY_LEND] = 1 } }) == 0);
	require(rail.ops->set(&rail, &settings) == 0);
	require(rail.ops->steer(&rail, &table, true) >= 0 && rail.ops->start(&rail, &conf) == 0);
	ours = rail.priv;
}

int
LLVMFuzzerInitialize(int *argc __rte_unused, char ***argv __rte_unused)
{
	static char words[][16] = { "fuzz", "--no-pci",	   "--no-huge",
				    "-m16", "--no-shconf", "--no-telemetry" };
	char *eal[RTE_DIM(words)];

	for (size_t i = 0; i < RTE_DIM(words); i++)
		eal[i] = words[i];
	require(rte_eal_init(RTE_DIM(eal), eal) >= 0);
	rte_log_set_level(tack_logtype, RTE_LOG_EMERG);
	pool = rte_pktmbuf_pool_create("fuzz", 255, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	require(pool != NULL);
	make_files();
	table.queue_count = QUEUES;
	start_link();
	return 0;
}

/* Fills in a message of its type that a sound peer might send. Returns the number of files. */
static unsigned int
compose(struct link_message *message, enum file *chosen, uint8_t variant)
{
	switch (message->type) {
	case LINK_HELLO:
		message->hello = (struct link_hello){ QUEUES, QUEUES, 64, variant,
						      .lossy_rxqs = { variant / 64 } };
		return 0;
	case LINK_RINGS:
		message->rings = (struct link_rings){ LINK_MIN_RING, 128, PAGE };
		chosen[1] = FILE_PIPE;
		return 2;
	case LINK_STEERING:
		table.queue_count = variant % 4;
		tack_rss_spread(&table.rss[0], NULL, RTE_MAX(table.queue_count, 1));
		if (ours->inbound != NULL)
			memcpy(ours->inbound->memory.base +
				       link_layout_table(&ours->inbound->layout),
			       &table, TACK_STEERING_BYTES);
		message->table_size = variant == 0 ? 0 : TACK_STEERING_BYTES;
		return 0;
	case LINK_MAP:
		message->map.region = variant / MOST_FDS % 2;
		message->map.count = 1 + variant % MOST_FDS;
		for (uint32_t i = 0; i < message->map.count; i++)
			message->map.pieces[i] = (struct tack_shm_piece){ i * PAGE, 2 * PAGE };
		return message->map.count;
	case LINK_UNMAP:
		message->unmap = (struct link_unmap){ variant / 2 % 2, variant % 2, { 0, PAGE } };
		return 0;
	default:
		return 0;
	}
}

static void
say(uint16_t type, uint8_t variant, uint8_t edits, struct input *input)
{
	struct link_message message = { .magic = LINK_MAGIC,
					.version = LINK_VERSION,
					.type = type };
	static uint8_t bytes[sizeof(message) + UINT8_MAX];
	enum file chosen[MOST_FDS] = { FILE_SEALED };
	unsigned int count = compose(&message, chosen, variant);
	size_t size = RTE_MAX(link_message_size(&message), (size_t)1);
	int fds[MOST_FDS];

	memcpy(bytes, &message, sizeof(message));
	for (; edits != 0; edits--) {
		const uint8_t what = take(input, 1), value = take(input, 1);

		if (what < 240)
			bytes[what % size] = value;
		else if (what < 248)
			chosen[what % MOST_FDS] = value % FILES;
		else if (what < 252)
			count = value % (MOST_FDS + 1);
		else
			size = 1 + value + (what == UINT8_MAX ? sizeof(message) - 1 : 0);
	}
	for (unsigned int i = 0; i < count; i++)
		fds[i] = files[chosen[i]];
	tack_shm_send(peer, bytes, size, fds, count);
}

static void
run_bursts(void)
{
	struct rte_mbuf *pkts[BURST];

	for (int queue = 0; queue < QUEUES; queue++) {
		if (rte_pktmbuf_alloc_bulk(pool, pkts, BURST) != 0)
			return;
		for (int i = 0; i < BURST; i++) {
			uint8_t *frame = memset(rte_pktmbuf_mtod(pkts[i], void *), 0x45, 600);

			pkts[i]->pkt_len = pkts[i]->data_len = 600;
			frame[12] = RTE_ETHER_TYPE_IPV4 >> 8;
			frame[13] = frame[20] = frame[21] = 0;
			frame[29] = i;
		}

		const uint16_t sent = txqs[queue].burst(txqs[queue].queue, pkts, BURST);

		rte_pktmbuf_free_bulk(pkts + sent, BURST - sent);
		require(rxqs[queue].burst(rxqs[queue].queue, pkts, BURST) == 0);
		require(rail.ops->rxq_arm(rxqs[queue].queue, true) == 0);
	}
}

static void
hear_all(void)
{
	struct link_message message;
	struct tack_shm_fds fds;

	for (ssize_t size; (size = tack_shm_receive(peer, &message, sizeof(message), &fds)) > 0;) {
		require((size_t)size == link_message_size(&message));
		/* Only a peer that was offered pointers, and took them, gets EAL's memory. */
		require(message.type != LINK_MAP || ours->options.share != TACK_SHARE_NEVER);
		tack_shm_fds_close(&fds);
	}
}

static void
say_soundly(uint16_t type, uint8_t variant)
{
	say(type, variant, 0, NULL);
	link_session_run(ours);
	hear_all();
}

/* So that later messages get their share of the inputs. */
static void
shake_hands(uint8_t offers)
{
	say_soundly(LINK_HELLO, offers);
	say_soundly(LINK_RINGS, 0);
	say_soundly(LINK_STEERING, 0);
	if (ours->session.handshake.share)
		say_soundly(LINK_MAPPED, 0);
	say_soundly(LINK_READY, 0);
	require(ours->session.up);
}

static unsigned int
count_descriptors_and_mappings(void)
{
	DIR *folder = opendir("/proc/self/fd");
	FILE *maps = fopen("/proc/self/maps", "r");
	unsigned int count = 0;
	char line[512];

	require(folder != NULL && maps != NULL);
	while (readdir(folder) != NULL)
		count++;
	while (fgets(line, sizeof(line), maps) != NULL)
		count += strstr(line, "memfd:peer") != NULL || strstr(line, "memfd:tack") != NULL;
	closedir(folder);
	fclose(maps);
	return count;
}

static void
converse(struct input *input)
{
	const uint8_t terms = take(input, 1);
	struct tack_shm_peer self;
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
	peer = ends[1];
	ours->options.share = terms % 8 == 0 ? TACK_SHARE_NEVER : TACK_SHARE_AUTO;
	require(tack_shm_identify(ends[0], &self) == 0);
	link_session_begin(ours, ends[0], ends[0], &self);
	if (terms >= 128)
		shake_hands(terms / 8);
	while (input->size != 0 && ours->session.handshake.socket >= 0) {
		const uint8_t kind = take(input, 1), variant = take(input, 1);

		say(kind % 16, variant, kind / 16 % 4, input);
		if (kind < 128)
			link_session_run(ours);
		if (kind % 128 < 64)
			hear_all();
		run_bursts();
	}
	/* A link that goes down by itself says why. */
	require(ours->session.handshake.socket >= 0 || ours->troubled);
	close(peer);
	while (ours->session.handshake.socket >= 0)
		link_session_run(ours);
	run_bursts();
	link_draining_clear(ours);
	link_unread_clear(ours);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static unsigned int runs, at_first;
	struct input input = { data, size };

	if (runs == 0)
		at_first = count_descriptors_and_mappings();
	pthread_mutex_lock(&ours->lock);
	ours->troubled = false;
	converse(&input);
	pthread_mutex_unlock(&ours->lock);
	require(rte_mempool_full(pool));
	if (runs++ % RUNS_PER_AUDIT == 0)
		require(count_descriptors_and_mappings() <= at_first);
	return 0;
}
