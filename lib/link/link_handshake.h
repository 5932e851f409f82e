/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The order of a connection's messages, and the checks on them. Both ends run the same steps:
 *
 *   LINK_HELLO     first, at once
 *   LINK_RINGS     after the peer's hello
 *   LINK_STEERING  after the peer's rings, and at each change; answered by LINK_STEERING_SET
 *   LINK_MAP       if both share memory, at any time after the rings; answered by LINK_MAPPED
 *   LINK_READY     once the peer's rings and steering have come, and its answers about memory
 *
 * The link is up when both are ready. The caller takes events, acts on each, and says when it has.
 * There is no thread, lock or log here, and no call blocks. A handshake belongs to one thread at a
 * time. Failures are negative errno values; -EPIPE means that the peer has left.
 */

#ifndef TACK_LINK_HANDSHAKE_H
#define TACK_LINK_HANDSHAKE_H

#include "link_format.h"
#include "link_message.h"

/* The caller may read all of it, and writes only `steering_due`. */
struct link_handshake {
	int socket;
	int send_socket;	/* another only if an end talks to itself */
	struct link_hello ours; /* with the address that the peer now knows */
	struct link_hello theirs;
	bool share; /* these two are agreed once the peer has said hello */
	bool lend;
	bool got_hello;
	bool got_rings;
	bool got_steering;
	bool steering_due; /* the peer has not been sent this end's steering */
	bool steering_awaited;
	bool sent_ready;
	bool got_ready;
	char fault[96]; /* after -EPROTO: what the peer did, as a sentence */
};

/* A message that came in its turn, and has been checked. The caller closes its descriptors. */
struct link_event {
	struct link_message message;
	struct tack_shm_fds fds;
};

/* The offers about memory, for an end that shares it with peers like itself, or with any. */
uint32_t link_memory_offers(const struct tack_shm_peer *peer, bool with_alike, bool with_any);

/* The marks that groups may carry to the end that said this hello. */
static inline uint16_t
link_marks_taken(const struct link_hello *hello)
{
	return ((hello->offers & LINK_OFFER_GOOD_SUMS) != 0 ? LINK_MARKS_GOOD : 0) |
	       ((hello->offers & LINK_OFFER_UNDONE) != 0 ? LINK_MARKS_UNDONE : 0);
}

/* Makes a label that came from another process safe to print. */
void link_tame_label(char label[LINK_LABEL_SIZE]);

/* One line on who the peer is, once it has said hello. */
void link_describe_peer(const struct link_handshake *handshake, const struct tack_shm_peer *peer,
			char *text, size_t size);

/* Says hello. The sockets stay the caller's. */
int link_handshake_begin(struct link_handshake *handshake, int socket, int send_socket,
			 const struct link_hello *hello);

/*
 * Gives the next event, or -EAGAIN. After a failure the event has no descriptors. These need
 * action:
 *
 *   LINK_HELLO     make the rings, and call link_handshake_send_rings()
 *   LINK_RINGS     map link_handshake_peer_layout(), keep the second descriptor while that is in
 *                  use, and call link_handshake_took_rings()
 *   LINK_STEERING  unless `table_size` is 0, steer packets by the table at link_layout_table() in
 *                  the peer's memory, and by the rules in the descriptor if there is one. Both are
 *                  opaque here. Call link_handshake_took_steering()
 *   LINK_MAP       call link_handshake_answer_memory()
 *   LINK_UNMAP     likewise
 */
int link_handshake_next(struct link_handshake *handshake, struct link_event *event);

/* `fds` are the memory, and a pipe's writing end that the peer holds while it uses that. */
int link_handshake_send_rings(struct link_handshake *handshake, const struct link_layout *layout,
			      const int fds[2]);
struct link_layout link_handshake_peer_layout(const struct link_handshake *handshake,
					      const struct link_rings *rings);
void link_handshake_took_rings(struct link_handshake *handshake);

int link_handshake_took_steering(struct link_handshake *handshake);
/* Whether to send this end's steering now. One table at a time awaits its answer. */
bool link_handshake_wants_steering(const struct link_handshake *handshake);
/*
 * The table lies at link_layout_table() in this end's memory. A size of 0 asks for no steering.
 * `rules_file` is -1 unless the peer is to match rules.
 */
int link_handshake_send_steering(struct link_handshake *handshake, size_t size, int rules_file);

/* Gets the descriptors for a LINK_MAP from the peer's process, unless they came with it. */
int link_handshake_fetch_memory(const struct link_handshake *handshake, pid_t peer,
				struct link_event *event);
/* `error` is 0, or negative if this end could not do as it was asked. */
int link_handshake_answer_memory(struct link_handshake *handshake, int error);

/* Tells the peer, if it is new. A frozen peer's socket may be full, so call it again and again. */
void link_handshake_set_address(struct link_handshake *handshake, struct link_address address);

/* Says that this end is ready, if that is due. Not while an answer about memory is awaited. */
int link_handshake_send_ready(struct link_handshake *handshake);

static inline bool
link_handshake_is_done(const struct link_handshake *handshake)
{
	return handshake->sent_ready && handshake->got_ready;
}

#endif /* TACK_LINK_HANDSHAKE_H */
