/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/**
 * @file
 * One end of a Tack link, for a program that has no DPDK. The peer is a net_tack port, tack-tap, or
 * another user of this library. Either end may start first, stop or die.
 *
 * Build with `pkg-config --cflags --libs tack-link`. A program's loop is:
 *
 *     for (unsigned int bursts = 1;; bursts++) {
 *             unsigned int count = tack_link_receive(link, packets, 32);
 *
 *             ...
 *             if (count == 0)
 *                     tack_link_wait(link, TACK_LINK_PACKETS, -1);
 *             else if (bursts % 256 == 0)
 *                     tack_link_update(link);
 *     }
 *
 * The library starts no thread, handles no signal, prints nothing and never exits. A link belongs
 * to one thread at a time, and is of no use in a forked child. Only tack_link_wait() blocks.
 *
 * The end has one queue each way. A DPDK peer may have any number; its own port then applies its
 * RSS and flow rules. Neither end gets any of the other's memory but the rings, and nothing that a
 * peer sends or writes can crash or hang this end.
 */

#ifndef TACK_LINK_H
#define TACK_LINK_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/** The longest frame, from its Ethernet header on, with no FCS. */
#define TACK_LINK_MAX_FRAME 9622
/** The longest packet that has a `segment_size`. One that is received has at most 65535 bytes. */
#define TACK_LINK_MAX_UNCUT (65535 + 128)
#define TACK_LINK_LABEL_SIZE 64
#define TACK_LINK_TEXT_SIZE 512

struct tack_link;

/** How to open a link. */
enum tack_link_option {
	/**
	 * The program takes packets with TACK_LINK_CHECKSUM_UNDONE and with a `segment_size`.
	 * Without this, the peer finishes them.
	 */
	TACK_LINK_OFFLOADS = 1 << 0,
	/**
	 * The program polls, and seldom or never sleeps. The peer need not wake it, which saves
	 * that a fence in each burst. A sleep may then notice packets up to 10 ms late.
	 */
	TACK_LINK_POLLS = 1 << 1,
};

/** What is known of a packet's checksums. The sender's word is passed on unchecked. */
enum tack_link_flag {
	/** The TCP or UDP checksum is right. */
	TACK_LINK_CHECKSUM_GOOD = 1 << 0,
	/** With the last or the next: the IPv4 header's checksum is right. */
	TACK_LINK_IP_CHECKSUM_GOOD = 1 << 1,
	/**
	 * A checksum is still to be made, as with virtio's NEEDS_CSUM: the sum of all bytes from
	 * `checksum_start` on goes `checksum_offset` bytes after that. The field there holds the
	 * sum of the pseudo-header, with the whole length and not inverted.
	 */
	TACK_LINK_CHECKSUM_UNDONE = 1 << 2,
};

/** A packet. For a plain frame, set `data` and `length`, and leave the rest 0. */
struct tack_link_packet {
	const void *data;
	uint32_t length;
	uint16_t flags; /**< enum tack_link_flag */
	/**
	 * If not 0, this is TCP that is still to be cut into frames with so many bytes of payload.
	 * Its checksum is undone, and its IP header is right for the whole length.
	 */
	uint16_t segment_size;
	uint16_t checksum_start; /**< These two count only with TACK_LINK_CHECKSUM_UNDONE. */
	uint16_t checksum_offset;
	bool ipv6; /**< On receipt, with TACK_LINK_CHECKSUM_UNDONE. A send ignores it. */
};

/** What a program can sleep for. Any sleep also ends when the link needs tack_link_update(). */
enum tack_link_event {
	/** Packets to receive. Asking for this releases those that were received last. */
	TACK_LINK_PACKETS = 1 << 0,
	/** A chance that a send which fell short will now get further. */
	TACK_LINK_ROOM = 1 << 1,
};

struct tack_link_state {
	bool up;
	uint64_t connections;		       /**< How often the link has come up. */
	uint8_t peer_address[6];	       /**< That of a DPDK peer's port, or zeroes. */
	char peer_label[TACK_LINK_LABEL_SIZE]; /**< Empty if it is down or has none. */
	char detail[TACK_LINK_TEXT_SIZE];      /**< One line: who the peer is, or why it is down. */
};

/** Totals since the open. A packet that the library cuts counts as its frames. */
struct tack_link_stats {
	uint64_t rx_packets;
	uint64_t rx_bytes;
	uint64_t tx_packets;
	uint64_t tx_bytes;
	uint64_t rx_bad_drops;	   /**< Lost since the peer wrote nonsense. */
	uint64_t tx_bad_drops;	   /**< Empty, too long, or with offloads that do not fit them. */
	uint64_t tx_stopped_drops; /**< The peer has stopped its Rx queue. */
	uint64_t tx_full_drops;	   /**< It was full, and has asked to lose packets then. */
	/** Of `tx_packets`: unread when the peer left. A DPDK port that stops counts its own. */
	uint64_t tx_flushed_drops;
};

/**
 * Joins a link. It does not wait for the peer.
 *
 * @param name
 *   What the devarg link= takes: a name, or a path with a slash, and perhaps @NODE. Any of
 *   ",side=a", ",side=b" and ",label=TEXT" may follow. share=, lend= and exchange= are allowed
 *   too, and do nothing, since this end always copies.
 * @param options
 *   enum tack_link_option
 * @param error
 *   Gets one line on the cause of a failure. It may be NULL.
 * @return
 *   The link, or NULL with errno set. EBUSY: it has two ends. EINVAL: `name` or `options` is wrong.
 */
struct tack_link *tack_link_open(const char *name, unsigned int options,
				 char error[TACK_LINK_TEXT_SIZE]);

/** Leaves the link, which may be NULL. What was sent still arrives; the peer counts the unread. */
void tack_link_close(struct tack_link *link);

/**
 * Meets a peer, answers it, and notices its leaving. Nothing else does, except tack_link_wait().
 * Call it when tack_link_fd() is readable, or else about every 10 ms, **even while packets keep the
 * program busy**. A peer gives up on an end that has not greeted it in 2 s, and tries again.
 *
 * @return Whether the link is up.
 */
bool tack_link_update(struct tack_link *link);

/**
 * Copies packets into the link, in order, and returns how many it took. That is fewer while the
 * peer is behind, and none while the link is down. It also takes those that it drops and counts.
 *
 * Any packet may have offloads: the library does those that the peer does not take. A packet may be
 * cut into at most 1024 frames. It makes no system call, except to wake a sleeping peer.
 */
unsigned int tack_link_send(struct tack_link *link, const struct tack_link_packet *packets,
			    unsigned int count);

/**
 * Gives up to `count` packets, and returns how many. Those of a peer that has left still come,
 * before the next peer's. It makes no system call.
 *
 * Their bytes lie in the link, and stay there until they are released: by the next call of this, by
 * tack_link_release(), or by a sleep for TACK_LINK_PACKETS. A hostile peer could change them
 * meanwhile, so copy a header before you check it.
 */
unsigned int tack_link_receive(struct tack_link *link, struct tack_link_packet *packets,
			       unsigned int count);

/** Gives the room of the packets that were received last back to the peer. */
void tack_link_release(struct tack_link *link);

/** A descriptor for epoll, poll or select, to wait for reading. It is the same until the close. */
int tack_link_fd(const struct tack_link *link);

/**
 * Call this before each sleep on tack_link_fd(), and tack_link_update() when that is readable.
 *
 * @param events
 *   enum tack_link_event
 * @return
 *   Whether to sleep. If not, one of the events has already happened.
 */
bool tack_link_arm(struct tack_link *link, unsigned int events);

/**
 * Arms, sleeps and updates, for a program that has nothing else to wait for. It returns after a
 * signal too, and several times a second without any cause.
 *
 * @param timeout_ms
 *   The longest sleep, or -1.
 * @return
 *   Whether the link is up.
 */
bool tack_link_wait(struct tack_link *link, unsigned int events, int timeout_ms);

/** As of the last update. */
void tack_link_get_state(const struct tack_link *link, struct tack_link_state *state);

void tack_link_get_stats(const struct tack_link *link, struct tack_link_stats *stats);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* TACK_LINK_H */
