/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Sends packets from a dma-buf, such as a GPU's memory, whose bytes the processor never reads.
 * It needs two ConnectX functions that are cabled to each other, and checks what the second gets.
 */

#include "ports.h"

#include <fcntl.h>
#include <unistd.h>

#include <sys/ioctl.h>
#include <sys/mman.h>

#include <linux/udmabuf.h>

#include <rte_pmd_tack.h>

#define SLOT 2048
#define SLOTS 256
#define SIZE ((size_t)SLOTS * SLOT)
#define PATIENCE_S 30

static uint16_t
length_of(unsigned int slot)
{
	return RTE_ETHER_MIN_LEN + 5 * slot;
}

/*
 * This stands in for a GPU, whose runtime would give the descriptor. Linux can make a dma-buf of
 * ordinary memory; without that, only cxsim takes the plain file.
 */
static int
export_packets(int file)
{
	struct udmabuf_create request = { .memfd = file, .size = SIZE };
	int maker = open("/dev/udmabuf", O_RDWR), dmabuf;

	if (ftruncate(file, SIZE) != 0 || fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
		err(EXIT_FAILURE, "cannot make the memory");
	for (unsigned int slot = 0; slot < SLOTS; slot++) {
		struct rte_mbuf *packet = make_packet(slot, length_of(slot));

		memset(rte_pktmbuf_mtod_offset(packet, char *, HEADERS_SIZE), (int)slot,
		       packet->data_len - HEADERS_SIZE);
		if (pwrite(file, rte_pktmbuf_mtod(packet, void *), packet->data_len,
			   (off_t)slot * SLOT) < 0)
			err(EXIT_FAILURE, "cannot fill the memory");
		rte_pktmbuf_free(packet);
	}
	if (maker < 0)
		return dup(file);
	dmabuf = ioctl(maker, UDMABUF_CREATE, &request);
	close(maker);
	return dmabuf;
}

/* Its mbufs keep their buffers, which lie one after another in the dma-buf. */
static struct rte_mempool *
make_pool_at(void *address)
{
	const struct rte_pktmbuf_extmem memory = { address, RTE_BAD_IOVA, SIZE, SLOT };
	struct rte_mempool *made = rte_pktmbuf_pool_create_extbuf("dma-buf", SLOTS, 0, 0, SLOT,
								  SOCKET_ID_ANY, &memory, 1);

	if (made == NULL)
		errx(EXIT_FAILURE, "no memory for mbufs: %s", rte_strerror(rte_errno));
	return made;
}

static void
send_slots(uint16_t port, struct rte_mempool *slots, const void *address)
{
	struct rte_mbuf *packets[SLOTS];

	MUST(rte_pktmbuf_alloc_bulk(slots, packets, SLOTS));
	for (unsigned int i = 0; i < SLOTS; i++) {
		packets[i]->data_off = 0;
		rte_pktmbuf_append(packets[i],
				   length_of(RTE_PTR_DIFF(packets[i]->buf_addr, address) / SLOT));
	}
	send_all(port, 0, packets, SLOTS);
}

static bool
is_from_file(const struct rte_mbuf *packet, int file)
{
	unsigned int slot = (packet->data_len - RTE_ETHER_MIN_LEN) / 5;
	char bytes[SLOT];

	return slot < SLOTS && pread(file, bytes, SLOT, (off_t)slot * SLOT) == SLOT &&
	       memcmp(bytes, rte_pktmbuf_mtod(packet, void *), packet->data_len) == 0;
}

static unsigned int
count_arrivals(uint16_t sender, uint16_t receiver, int file)
{
	const time_t end = time(NULL) + PATIENCE_S;
	struct rte_mbuf *packets[BURST];
	unsigned int arrived = 0;

	while (arrived < SLOTS && !stopping && time(NULL) < end) {
		uint16_t count = rte_eth_rx_burst(receiver, 0, packets, BURST);

		for (uint16_t i = 0; i < count; i++)
			arrived += is_from_file(packets[i], file);
		rte_pktmbuf_free_bulk(packets, count);
		rte_eth_tx_done_cleanup(sender, 0, 0);
	}
	return arrived;
}

static uint16_t
add_nic(const char *port_name, const char *nic)
{
	char devargs[256];

	snprintf(devargs, sizeof(devargs), "nic=%s", nic);
	return add_port(port_name, devargs);
}

int
main(int argc, char **argv)
{
	struct rte_pmd_tack_dmabuf memory = { .length = SIZE, .near = argc > 3 ? argv[3] : NULL };
	int file = memfd_create("packets", MFD_ALLOW_SEALING);
	uint16_t sender, receiver;
	unsigned int arrived;

	/* On a real machine it takes no NIC unasked. */
	if (argc == 1 ? getenv("CXSIM") == NULL : argc != 3 && argc != 4)
		errx(2, "usage: tack-dmabuf SENDER RECEIVER [pci:GPU], or cxsim -- tack-dmabuf");
	start_small_eal(1);
	sender = add_nic("net_tack0", argc > 1 ? argv[1] : "mlx5_0");
	receiver = add_nic("net_tack1", argc > 1 ? argv[2] : "mlx5_1");
	make_pool(1);
	start_port(sender, 1);
	start_port(receiver, 1);

	/* Mbufs name the memory by addresses, behind which there need be nothing. */
	memory.address = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memory.fd = export_packets(file);
	if (memory.address == MAP_FAILED || memory.fd < 0)
		err(EXIT_FAILURE, "cannot make a dma-buf");
	MUST(rte_pmd_tack_map_dmabuf(sender, &memory));
	close(memory.fd);

	send_slots(sender, make_pool_at(memory.address), memory.address);
	arrived = count_arrivals(sender, receiver, file);
	rte_pmd_tack_dump(sender, stdout);
	printf("%u of %u packets arrived unchanged\n", arrived, SLOTS);
	return close_ports() == EXIT_SUCCESS && arrived == SLOTS ? EXIT_SUCCESS : EXIT_FAILURE;
}
