/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Has UCX encode each atomic operation, and send it through the model to this same process. C's
 * arithmetic judges the result.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <ucp/api/ucp.h>

#define TURNS 20

static _Alignas(64) uint64_t cell;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_rkey_h key;

static void
must(ucs_status_t status)
{
	if (status != UCS_OK) {
		fprintf(stderr, "%s\n", ucs_status_string(status));
		_Exit(EXIT_FAILURE);
	}
}

static void
connect_to_self(void)
{
	const ucp_params_t features = { .field_mask = UCP_PARAM_FIELD_FEATURES,
					.features = UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 };
	const ucp_mem_map_params_t memory = { .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
							    UCP_MEM_MAP_PARAM_FIELD_LENGTH,
					      .address = &cell,
					      .length = sizeof(cell) };
	ucp_ep_params_t peer = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;
	ucp_context_h context;
	ucp_mem_h region;
	void *packed;
	size_t size;

	must(ucp_init(&features, NULL, &context));
	must(ucp_worker_create(context, &(ucp_worker_params_t){ 0 }, &worker));
	must(ucp_worker_get_address(worker, &address, &size));
	peer.address = address;
	must(ucp_ep_create(worker, &peer, &endpoint));
	must(ucp_mem_map(context, &memory, &region));
	must(ucp_rkey_pack(context, region, &packed, &size));
	must(ucp_ep_rkey_unpack(endpoint, packed, &key));
}

/* `reply` brings the value that a compare-and-swap stores, and takes the old one. */
static void
apply(ucp_atomic_op_t operation, size_t size, uint64_t operand, void *reply)
{
	const ucp_request_param_t how = { .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
							  UCP_OP_ATTR_FIELD_REPLY_BUFFER,
					  .datatype = ucp_dt_make_contig(size),
					  .reply_buffer = reply };
	void *request =
		ucp_atomic_op_nbx(endpoint, operation, &operand, 1, (uintptr_t)&cell, key, &how);

	while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS)
		ucp_worker_progress(worker);
}

static bool
is_right(ucp_atomic_op_t operation, size_t size, uint64_t turn)
{
	uint64_t mask = size == sizeof(uint32_t) ? UINT32_MAX : UINT64_MAX;
	uint64_t old = (turn + 1) * 0x9e3779b97f4a7c15 & mask;
	uint64_t value = (turn + 1) * 0xbf58476d1ce4e5b9 & mask, reply = value;
	const uint64_t wanted[] = {
		[UCP_ATOMIC_OP_ADD] = (old + value) & mask,
		[UCP_ATOMIC_OP_SWAP] = value,
		[UCP_ATOMIC_OP_CSWAP] = turn % 2 == 0 ? value : old,
		[UCP_ATOMIC_OP_AND] = old & value,
		[UCP_ATOMIC_OP_OR] = old | value,
		[UCP_ATOMIC_OP_XOR] = old ^ value,
	};

	cell = old;
	apply(operation, size, operation == UCP_ATOMIC_OP_CSWAP ? old ^ turn % 2 : value, &reply);
	return cell == wanted[operation] && reply == old;
}

int
main(void)
{
	int count = 0, wrong = 0;

	connect_to_self();
	for (size_t size = sizeof(uint32_t); size <= sizeof(uint64_t); size *= 2)
		for (int operation = 0; operation < UCP_ATOMIC_OP_LAST; operation++)
			for (int turn = 0; turn < TURNS; turn++, count++)
				wrong += !is_right(operation, size, turn);
	printf("%d atomics, %d wrong\n", count, wrong);
	fflush(stdout);
	_Exit(wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
