/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Address vectors. An fi_addr_t is a slot's number, in a map as in a table. Any thread. */

#include <stdio.h>

#include "provider.h"

/* An address may be in several slots. */
static void
forget(struct endpoint *endpoint, size_t slot)
{
	int rank = endpoint->ranks[slot];
	struct partner *partner;

	endpoint->ranks[slot] = -FI_EINVAL;
	if (rank < 0)
		return;
	partner = &endpoint->partners[rank];
	partner->source = FI_ADDR_NOTAVAIL;
	partner->removed = --partner->slots == 0;
	if (partner->removed)
		tack_msg_excuse_peer(endpoint->msg, rank);
	for (size_t other = 0; !partner->removed && other < endpoint->rank_count; other++)
		if (endpoint->ranks[other] == rank)
			partner->source = other;
}

int
tfi_vector_introduce(struct endpoint *endpoint, size_t slot)
{
	const struct vector *vector = endpoint->vector;
	int rank;

	if (endpoint->rank_count < vector->room) {
		int *larger = reallocarray(endpoint->ranks, vector->room, sizeof(*larger));

		if (larger == NULL)
			return -FI_ENOMEM;
		endpoint->ranks = larger;
		while (endpoint->rank_count < vector->room)
			larger[endpoint->rank_count++] = -FI_EINVAL;
	}
	forget(endpoint, slot);
	if (!vector->slots[slot].used)
		return 0;
	tfi_reap(endpoint);
	rank = tack_msg_add_peer(endpoint->msg, &vector->slots[slot].address);
	if (rank < 0)
		return tfi_failed(rank);
	endpoint->ranks[slot] = rank;
	endpoint->partners[rank].slots++;
	endpoint->partners[rank].removed = false;
	endpoint->partners[rank].source = slot;
	FI_INFO(&tfi_provider, FI_LOG_AV, "address %zu is reached by %s\n", slot,
		tack_msg_peer_transport(endpoint->msg, rank));
	return 0;
}

static int
introduce_to_all(struct vector *vector, size_t slot)
{
	struct endpoint *endpoint;
	int error = 0;

	LIST_FOREACH(endpoint, &vector->domain->endpoints, in_domain)
		if (endpoint->vector == vector && error == 0)
			error = tfi_vector_introduce(endpoint, slot);
	return error;
}

static void
empty_slot(struct vector *vector, size_t slot)
{
	vector->slots[slot].used = false;
	vector->first_free = MIN(vector->first_free, slot);
	introduce_to_all(vector, slot);
}

static int
insert(struct vector *vector, const void *address, fi_addr_t *place)
{
	size_t slot = vector->first_free;
	int error;

	while (slot < vector->count && vector->slots[slot].used)
		slot++;
	if (slot == vector->room) {
		struct vector_slot *larger =
			reallocarray(vector->slots, 2 * slot + 8, sizeof(*larger));

		if (larger == NULL)
			return -FI_ENOMEM;
		vector->slots = larger;
		vector->room = 2 * slot + 8;
	}
	memcpy(&vector->slots[slot].address, address, sizeof(struct tack_msg_address));
	vector->slots[slot].used = true;
	vector->first_free = slot + 1;
	vector->count = MAX(vector->count, slot + 1);
	error = introduce_to_all(vector, slot);
	if (error != 0)
		empty_slot(vector, slot);
	else
		*place = slot;
	return error;
}

static int
vector_insert(struct fid_av *av, const void *addresses, size_t count, fi_addr_t *places,
	      uint64_t flags, void *context)
{
	struct vector *vector = (struct vector *)av;
	int inserted = 0;

	if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0)
		return -FI_EBADFLAGS;
	domain_lock(vector->domain);
	for (size_t i = 0; i < count; i++) {
		fi_addr_t place = FI_ADDR_NOTAVAIL;
		int error = insert(vector, (const struct tack_msg_address *)addresses + i, &place);

		inserted += error == 0;
		if (places != NULL)
			places[i] = place;
		if ((flags & FI_SYNC_ERR) != 0)
			((int *)context)[i] = -error;
	}
	domain_unlock(vector->domain);
	return inserted;
}

static bool
holds(const struct vector *vector, fi_addr_t slot)
{
	return slot < vector->count && vector->slots[slot].used;
}

static int
vector_remove(struct fid_av *av, fi_addr_t *places, size_t count, uint64_t flags)
{
	struct vector *vector = (struct vector *)av;
	int error = 0;

	if (flags != 0)
		return -FI_EBADFLAGS;
	domain_lock(vector->domain);
	for (size_t i = 0; i < count; i++) {
		if (holds(vector, places[i]))
			empty_slot(vector, places[i]);
		else
			error = -FI_EINVAL;
	}
	domain_unlock(vector->domain);
	return error;
}

static int
vector_lookup(struct fid_av *av, fi_addr_t place, void *address, size_t *room)
{
	struct vector *vector = (struct vector *)av;
	bool found;

	domain_lock(vector->domain);
	found = holds(vector, place);
	if (found && *room != 0)
		memcpy(address, &vector->slots[place].address,
		       MIN(*room, sizeof(struct tack_msg_address)));
	domain_unlock(vector->domain);
	*room = sizeof(struct tack_msg_address);
	return found ? 0 : -FI_EINVAL;
}

static const char *
vector_straddr(struct fid_av *av, const void *address, char *text, size_t *room)
{
	char whole[sizeof("tack://") + 2 * sizeof(struct tack_msg_address)] = "tack://";

	(void)av;
	for (size_t i = 0; i < sizeof(struct tack_msg_address); i++)
		snprintf(whole + strlen("tack://") + 2 * i, 3, "%02x",
			 ((const uint8_t *)address)[i]);
	*room = snprintf(text, *room, "%s", whole) + 1;
	return text;
}

static int
vector_close(struct fid *fid)
{
	struct vector *vector = (struct vector *)fid;

	if (vector->users != 0)
		return -FI_EBUSY;
	vector->domain->users--;
	free(vector->slots);
	free(vector);
	return 0;
}

static struct fi_ops fid_ops = FID_OPS(vector_close, UNSUPPORTED, UNSUPPORTED);

static struct fi_ops_av vector_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = vector_insert,
	.insertsvc = UNSUPPORTED,
	.insertsym = UNSUPPORTED,
	.remove = vector_remove,
	.lookup = vector_lookup,
	.straddr = vector_straddr,
	.av_set = UNSUPPORTED,
};

int
tfi_vector_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		void *context)
{
	struct vector *vector;

	if (attr->name != NULL || (attr->flags & ~FI_SYMMETRIC) != 0)
		return -FI_ENOSYS;
	vector = calloc(1, sizeof(*vector));
	if (vector == NULL)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	vector->fid = (struct fid_av){ { FI_CLASS_AV, context, &fid_ops }, &vector_ops };
	vector->domain = (struct domain *)domain;
	vector->domain->users++;
	*av = &vector->fid;
	return 0;
}
