/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Checks and sends a connection's messages, for the thread that has the handshake. */

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "link_handshake.h"

static int
refuse(struct link_handshake *handshake, const char *what)
{
	snprintf(handshake->fault, sizeof(handshake->fault), "the peer sent %s", what);
	return -EPROTO;
}

/* A peer that reads its socket never lets so few messages fill it. */
static int
post(struct link_handshake *handshake, struct link_message *message, const int *fds,
     unsigned int count)
{
	const int error = link_message_send(handshake->send_socket, message, fds, count);

	return error == -EAGAIN ? -ENOBUFS : error;
}

/* Only an owner's word lets a peer have memory that it could not open for itself. */
uint32_t
link_memory_offers(const struct tack_shm_peer *peer, bool with_alike, bool with_any)
{
	return (with_any || (with_alike && peer->alike) ? LINK_OFFER_SHARE : 0) |
	       (with_any || peer->pid == getpid() ? LINK_OFFER_HAND_OVER : 0) |
	       (peer->open ? LINK_OFFER_FETCH : 0);
}

static bool
gives_memory(uint32_t owner, uint32_t peer)
{
	return (owner & LINK_OFFER_SHARE) != 0 &&
	       ((owner & LINK_OFFER_HAND_OVER) != 0 || (peer & LINK_OFFER_FETCH) != 0);
}

int
link_handshake_begin(struct link_handshake *handshake, int socket, int send_socket,
		     const struct link_hello *hello)
{
	*handshake = (struct link_handshake){ .socket = socket,
					      .send_socket = send_socket,
					      .ours = *hello };
	return post(handshake, &(struct link_message){ .type = LINK_HELLO, .hello = *hello }, NULL,
		    0);
}

/* An end with no side may have come upon the seat of one that has. */
static int
check_side(struct link_handshake *handshake, uint32_t theirs)
{
	static const char *const names[] = { "no side", "side=a", "side=b" };
	const uint32_t ours = handshake->ours.side;

	if (theirs > TACK_SHM_SIDE_B)
		return refuse(handshake, "an unknown side");
	if ((ours | theirs) == TACK_SHM_ANY_SIDE ||
	    (ours ^ theirs) == (TACK_SHM_SIDE_A ^ TACK_SHM_SIDE_B))
		return 0;
	snprintf(handshake->fault, sizeof(handshake->fault),
		 "the peer has %s, but this end has %s; only an a and a b join", names[theirs],
		 names[ours]);
	return -EPROTO;
}

void
link_tame_label(char label[LINK_LABEL_SIZE])
{
	label[LINK_LABEL_SIZE - 1] = '\0';
	for (unsigned char *c = (unsigned char *)label; *c != '\0'; c++) {
		/* The second kind is a control character too, in UTF-8. */
		if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
			c[0] = c[1] = '?';
		else if (*c < ' ' || *c == 0x7f)
			*c = '?';
	}
}

void
link_describe_peer(const struct link_handshake *handshake, const struct tack_shm_peer *peer,
		   char *text, size_t size)
{
	const struct link_hello *theirs = &handshake->theirs;
	char process[sizeof("process -2147483648")] = "a process";

	/* One in another PID namespace has no number here. */
	if (peer->pid != 0)
		snprintf(process, sizeof(process), "process %d", (int)peer->pid);
	snprintf(text, size, "%s%s%s of user %u, %u Rx and %u Tx queues, %s", theirs->label,
		 theirs->label[0] != '\0' ? ", " : "", process, (unsigned int)peer->uid,
		 theirs->rxq_count, theirs->txq_count,
		 handshake->lend    ? "lending"
		 : handshake->share ? "pointers"
				    : "inline only");
}

static int
on_hello(struct link_handshake *handshake, const struct link_hello *hello)
{
	const uint32_t ours = handshake->ours.offers, theirs = hello->offers;

	if (hello->txq_count > LINK_MAX_QUEUES || hello->rxq_count > LINK_MAX_QUEUES)
		return refuse(handshake, "too large a number of queues");
	if (check_side(handshake, hello->side) != 0)
		return -EPROTO;
	handshake->theirs = *hello;
	link_tame_label(handshake->theirs.label);
	handshake->share = gives_memory(ours, theirs) && gives_memory(theirs, ours);
	handshake->lend = handshake->share && (ours & theirs & LINK_OFFER_LEND) != 0;
	handshake->got_hello = true;
	return 0;
}

static int
check_memory(struct link_handshake *handshake, const struct link_message *message,
	     unsigned int fd_count)
{
	const bool map = message->type == LINK_MAP;

	if (!handshake->share || !handshake->got_rings ||
	    (map ? message->map.region : message->unmap.region) >= LINK_MAX_REGIONS ||
	    (fd_count != 0 && (!map || fd_count != message->map.count)))
		return refuse(handshake, "memory that was not agreed on");
	return 0;
}

/* For a message of a known type and the right size. */
static int
admit(struct link_handshake *handshake, const struct link_message *message, unsigned int fd_count)
{
	if ((message->type == LINK_HELLO) == handshake->got_hello)
		return refuse(handshake, "a message out of turn");
	switch (message->type) {
	case LINK_HELLO:
		return on_hello(handshake, &message->hello);
	case LINK_RINGS:
		if (handshake->got_rings || fd_count != 2)
			return refuse(handshake, "rings out of turn");
		break;
	case LINK_STEERING:
		if (!handshake->got_rings)
			return refuse(handshake, "a steering table out of turn");
		if (message->table_size > LINK_MAX_TABLE)
			return refuse(handshake, "a steering table of the wrong size");
		break;
	case LINK_STEERING_SET:
		handshake->steering_awaited = false;
		break;
	case LINK_MAP:
	case LINK_UNMAP:
		return check_memory(handshake, message, fd_count);
	case LINK_MAPPED:
		if (!handshake->share)
			return refuse(handshake, "an answer to no question");
		break;
	case LINK_READY:
		handshake->got_ready = true;
		break;
	case LINK_ADDRESS:
		handshake->theirs.address = message->address;
		break;
	default:
		if (message->rxq >= handshake->ours.rxq_count)
			return refuse(handshake, "a wake for a queue that does not exist");
	}
	return 0;
}

static bool
has_right_size(const struct link_message *message, size_t size)
{
	if (message->type == LINK_HELLO)
		return size >= offsetof(struct link_message, hello) + LINK_SHORTEST_HELLO;
	return size == link_message_size(message);
}

int
link_handshake_next(struct link_handshake *handshake, struct link_event *event)
{
	struct link_message *message = memset(&event->message, 0, sizeof(event->message));
	ssize_t size = tack_shm_receive(handshake->socket, message, sizeof(*message), &event->fds);
	int error = -EPROTO;

	/* Without that memory packets go inline, which is better than no link. */
	if (size == -EMFILE && message->type == LINK_MAP && message->map.count <= TACK_SHM_MAX_FDS)
		size = (ssize_t)link_message_size(message);
	if (size < 0 && size != -EMSGSIZE)
		return (int)size;
	if (message->magic != LINK_MAGIC)
		refuse(handshake, "something that is not Tack's protocol");
	else if (message->version != LINK_VERSION)
		snprintf(handshake->fault, sizeof(handshake->fault),
			 "the peer has protocol version %u, but this end has version %u",
			 message->version, LINK_VERSION);
	else if (size < 0 || !has_right_size(message, (size_t)size))
		refuse(handshake, "a message of an unknown type or the wrong size");
	else
		error = admit(handshake, message, event->fds.count);
	if (error != 0)
		tack_shm_fds_close(&event->fds);
	return error;
}

int
link_handshake_send_rings(struct link_handshake *handshake, const struct link_layout *layout,
			  const int fds[2])
{
	struct link_message message = { .type = LINK_RINGS };

	message.rings = (struct link_rings){ layout->ring_size, layout->depth, layout->spare_size };
	return post(handshake, &message, fds, 2);
}

struct link_layout
link_handshake_peer_layout(const struct link_handshake *handshake, const struct link_rings *rings)
{
	return (struct link_layout){ rings->ring_size, rings->depth, handshake->theirs.txq_count,
				     handshake->ours.rxq_count, rings->spare_size };
}

void
link_handshake_took_rings(struct link_handshake *handshake)
{
	handshake->got_rings = true;
	handshake->steering_due = true;
}

int
link_handshake_took_steering(struct link_handshake *handshake)
{
	handshake->got_steering = true;
	return post(handshake, &(struct link_message){ .type = LINK_STEERING_SET }, NULL, 0);
}

bool
link_handshake_wants_steering(const struct link_handshake *handshake)
{
	return handshake->steering_due && !handshake->steering_awaited;
}

int
link_handshake_send_steering(struct link_handshake *handshake, size_t size, int rules_file)
{
	struct link_message message = { .type = LINK_STEERING, .table_size = size };

	handshake->steering_due = false;
	handshake->steering_awaited = true;
	return post(handshake, &message, &rules_file, rules_file >= 0);
}

int
link_handshake_fetch_memory(const struct link_handshake *handshake, pid_t peer,
			    struct link_event *event)
{
	const struct link_map *map = &event->message.map;

	if (event->fds.count != 0)
		return 0;
	/* Descriptors that were sent, and have not come, did not fit. */
	if ((handshake->theirs.offers & LINK_OFFER_HAND_OVER) != 0)
		return -EMFILE;
	return tack_shm_fetch(peer, map->files, map->count, handshake->lend, &event->fds);
}

int
link_handshake_answer_memory(struct link_handshake *handshake, int error)
{
	return post(handshake, &(struct link_message){ .type = LINK_MAPPED, .error = -error }, NULL,
		    0);
}

void
link_handshake_set_address(struct link_handshake *handshake, struct link_address address)
{
	struct link_message message = { .type = LINK_ADDRESS, .address = address };

	if (memcmp(&handshake->ours.address, &address, sizeof(address)) != 0 &&
	    post(handshake, &message, NULL, 0) == 0)
		handshake->ours.address = address;
}

int
link_handshake_send_ready(struct link_handshake *handshake)
{
	if (handshake->sent_ready || !handshake->got_rings || !handshake->got_steering)
		return 0;
	handshake->sent_ready = true;
	return post(handshake, &(struct link_message){ .type = LINK_READY }, NULL, 0);
}
