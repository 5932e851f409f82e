/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Packets in a dma-buf. Their addresses are unreadable, so any look at them ends the test. */

#include <fcntl.h>
#include <unistd.h>

#include <sys/ioctl.h>
#include <sys/mman.h>

#include <linux/udmabuf.h>

#include <rte_pmd_tack.h>

#include "stream.h"

#define BUFFER 2048
#define BUFFERS 512
#define AREA ((size_t)BUFFERS * BUFFER)
#define TX_SUMS (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)

static struct {
	int file;
	struct rte_pmd_tack_dmabuf memory;
	struct rte_mbuf_ext_shared_info shared;
	unsigned int next;
} device;

static void
make_dmabuf(void)
{
	int maker = open("/dev/udmabuf", O_RDWR);

	if (maker < 0 && getenv("CXSIM") == NULL)
		skip();
	device.file = memfd_create("device", MFD_ALLOW_SEALING);
	assert_ok(ftruncate(device.file, AREA));
	assert_ok(fcntl(device.file, F_ADD_SEALS, F_SEAL_SHRINK));
	device.memory = (struct rte_pmd_tack_dmabuf){
		.fd = maker < 0 ? dup(device.file)
				: ioctl(maker, UDMABUF_CREATE,
					&(struct udmabuf_create){ device.file, 0, 0, AREA }),
		.length = AREA,
		.address = mmap(NULL, AREA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	};
	rte_mbuf_ext_refcnt_set(&device.shared, 1);
	if (maker >= 0)
		close(maker);
}

static void
open_with_dmabuf(const struct shape *sender)
{
	make_dmabuf();
	open_ends(sender, &(struct shape){ 0 });
	assert_ok(rte_pmd_tack_map_dmabuf(rig.port[A], &device.memory));
}

static struct rte_mbuf *
hidden_copy(const uint8_t *bytes, uint32_t length)
{
	size_t offset = (size_t)(device.next++ % BUFFERS) * BUFFER;
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(rig.pool);

	assert_non_null(mbuf);
	assert_int_equal(pwrite(device.file, bytes, length, offset), length);
	rte_mbuf_ext_refcnt_update(&device.shared, 1);
	rte_pktmbuf_attach_extbuf(mbuf, RTE_PTR_ADD(device.memory.address, offset), 0, BUFFER,
				  &device.shared);
	rte_pktmbuf_append(mbuf, length);
	return mbuf;
}

static struct rte_mbuf *
make_hidden(const struct spec *spec)
{
	const struct frame *frame = frame_of(spec);

	return hidden_copy(frame->bytes, frame->length);
}

/* Moves all but the first `kept` bytes to the dma-buf, in pieces of up to `cut`. */
static struct rte_mbuf *
hide(struct rte_mbuf *plain, uint32_t kept, uint32_t cut)
{
	const uint8_t *bytes = mbuf_bytes(plain);
	const uint32_t first = kept > 0 ? kept : RTE_MIN(cut, plain->pkt_len);
	struct rte_mbuf *pkt =
		kept > 0 ? mbuf_of_bytes(rig.pool, bytes, kept, 0) : hidden_copy(bytes, first);

	for (uint32_t at = first; at < plain->pkt_len; at += cut)
		assert_ok(rte_pktmbuf_chain(
			pkt, hidden_copy(bytes + at, RTE_MIN(cut, plain->pkt_len - at))));
	pkt->ol_flags |= plain->ol_flags;
	pkt->tx_offload = plain->tx_offload;
	rte_pktmbuf_free(plain);
	return pkt;
}

/* A packet behind it shows that the queue goes on. */
static void
assert_dropped(struct rte_mbuf *pkt, const char *counter)
{
	const struct spec follower = spec_of_length(100);
	const uint64_t before = xstat_of(A, counter);

	WAIT_FOR(rte_eth_tx_burst(rig.port[A], 0, &pkt, 1) == 1);
	assert_mbuf_is(cross(mbuf_of(rig.pool, &follower, 0)), &follower);
	assert_int_equal(xstat_of(A, counter), before + 1);
}

static void
a_dmabuf_is_sent_unread(void **state)
{
	struct stream stream = stream_of(60, 1500);

	open_with_dmabuf(&(struct shape){ .devargs = *state, .descriptors = 128 });
	stream.make = make_hidden;
	for (unsigned int turn = 0; turn < 8; turn++)
		stream_run(&stream, 128, 32);
	assert_int_equal(xstat_of(A, "tx_pointer_packets"), stream.sent);
	assert_int_equal(losses(), 0);
}

static void
the_card_sums_plain_packets_in_a_dmabuf(void **state __rte_unused)
{
	struct spec spec = spec_of_length(300);
	struct rte_mbuf *pkt;

	open_with_dmabuf(&(struct shape){ .tx_offloads = TX_SUMS | RTE_ETH_TX_OFFLOAD_MULTI_SEGS });
	for (uint32_t kept = 0; kept <= 42; kept += 42) {
		spec.options = 0;
		pkt = hide(mbuf_asking_checksums(rig.pool, &spec, 0), kept, BUFFER);
		assert_int_equal(rte_eth_tx_prepare(rig.port[A], 0, &pkt, 1), 1);
		assert_mbuf_is(cross(pkt), &spec);

		/* Software would have to do these. */
		spec.options = 1;
		pkt = hide(mbuf_asking_checksums(rig.pool, &spec, 0), kept, BUFFER);
		assert_int_equal(rte_eth_tx_prepare(rig.port[A], 0, &pkt, 1), 0);
		assert_dropped(pkt, "tx_bad_offload_drops");
	}
}

static void
what_needs_a_copy_from_a_dmabuf_is_counted(void **state __rte_unused)
{
	const struct spec spec = spec_of_length(600);

	open_with_dmabuf(&(struct shape){ .devargs = "min_inline=18",
					  .tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS });
	assert_mbuf_is(cross(hide(mbuf_of(rig.pool, &spec, 0), 18, 100)), &spec);
	assert_dropped(hide(mbuf_of(rig.pool, &spec, 0), 17, 100), "tx_bad_packet_drops");
	assert_dropped(hide(mbuf_of(rig.pool, &spec, 0), 18, 8), "tx_bad_packet_drops");
}

static void
a_dmabuf_comes_and_goes_by_the_rules(void **state __rte_unused)
{
	const struct spec spec = spec_of_length(100);
	struct rte_pmd_tack_dmabuf wrong[6];
	const int errors[] = { -EEXIST, -EINVAL, -EINVAL, -EBADF, -EINVAL, -EEXIST };
	struct rte_pmd_tack_rail_info rail;

	open_with_dmabuf(&(struct shape){ 0 });
	for (size_t i = 0; i < RTE_DIM(wrong); i++) {
		wrong[i] = device.memory;
		wrong[i].address = RTE_PTR_ADD(device.memory.address, AREA);
	}
	wrong[0].address = RTE_PTR_ADD(device.memory.address, AREA / 2);
	wrong[1].offset = 1;
	wrong[2].length = 0;
	wrong[3].fd = -1;
	wrong[4].near = "gpu";
	wrong[5].address = RTE_PTR_ALIGN_FLOOR(rig.pool, 1 << 16);
	assert_ok(rte_pmd_tack_unmap_dmabuf(rig.port[A], device.memory.address));
	assert_int_equal(rte_pmd_tack_unmap_dmabuf(rig.port[A], device.memory.address), -ENOENT);
	assert_ok(rte_pmd_tack_map_dmabuf(rig.port[A], &device.memory));
	/* The first addresses past it might be anyone's. */
	wrong[3].address = mmap(NULL, AREA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (size_t i = 0; i < RTE_DIM(wrong); i++)
		assert_int_equal(rte_pmd_tack_map_dmabuf(rig.port[A], &wrong[i]), errors[i]);
	assert_ok(rte_pmd_tack_get_rail(rig.port[A], 0, &rail));
	assert_int_equal(rail.dmabufs, 1);
	restart_link();
	assert_mbuf_is(cross(make_hidden(&spec)), &spec);

	detach(B);
	assert_ok(try_attach(B, ""));
	assert_int_equal(rte_pmd_tack_map_dmabuf(rig.port[B], &device.memory), -ENOTSUP);
}

static void
no_queue_receives_into_a_dmabuf(void **state)
{
	struct rte_mempool *pool;

	/* It gives mprq= itself. */
	if (always_striding())
		skip();
	make_dmabuf();
	pool = rte_pktmbuf_pool_create_extbuf(
		"hidden", BUFFERS, 0, 0, BUFFER, SOCKET_ID_ANY,
		&(struct rte_pktmbuf_extmem){ device.memory.address, RTE_BAD_IOVA, AREA, BUFFER },
		1);
	attach(A, *state);
	assert_ok(rte_pmd_tack_map_dmabuf(rig.port[A], &device.memory));
	configure(A, &(struct shape){ .descriptors = 128, .rx_pool = pool });
	assert_int_equal(rte_eth_dev_start(rig.port[A]), -ENOTSUP);
	detach(A);
	assert_true(rte_mempool_full(pool));
	rte_mempool_free(pool);
}

const struct CMUnitTest dmabuf_tests[] = {
	BOTH_WAYS(a_dmabuf_is_sent_unread),
	TEST(the_card_sums_plain_packets_in_a_dmabuf),
	TEST(what_needs_a_copy_from_a_dmabuf_is_counted),
	TEST(a_dmabuf_comes_and_goes_by_the_rules),
	TEST_WITH(no_queue_receives_into_a_dmabuf, "mprq=0"),
	TEST_WITH(no_queue_receives_into_a_dmabuf, "mprq=1"),
	TESTS_END,
};
