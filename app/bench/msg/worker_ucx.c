/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* UCX's tagged calls as a contender, on shared memory alone: a program of its own, one thread. */

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#include "patterns.h"

static const ucp_request_param_t plain;
static ucp_worker_h progress;
static ucp_ep_h other;
static void *decoys[MAX_DECOYS], *requests[STREAM_WINDOW];
static int started;

static void
must(ucs_status_t status)
{
	if (status != UCS_OK)
		worker_fail("ucx", ucs_status_string(status));
}

static ucs_status_t
finish(ucs_status_ptr_t request)
{
	ucs_status_t status;

	if (!UCS_PTR_IS_PTR(request))
		return UCS_PTR_STATUS(request);
	while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
		ucp_worker_progress(progress);
	ucp_request_free(request);
	return status;
}

static void
start_send(int peer, const void *bytes, size_t size, int tag)
{
	(void)peer;
	requests[started++] = ucp_tag_send_nbx(other, bytes, size, tag, &plain);
}

static void
start_receive(int peer, void *bytes, size_t size, int tag)
{
	(void)peer;
	requests[started++] = ucp_tag_recv_nbx(progress, bytes, size, tag, UINT64_MAX, &plain);
}

static void
wait_for_all(void)
{
	for (int i = 0; i < started; i++)
		must(finish(requests[i]));
	started = 0;
}

static void
send_now(int peer, const void *bytes, size_t size, int tag)
{
	start_send(peer, bytes, size, tag);
	wait_for_all();
}

static void
receive_now(int peer, void *bytes, size_t size, int tag)
{
	start_receive(peer, bytes, size, tag);
	wait_for_all();
}

static void
post_decoys(struct worker *worker, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		decoys[i] = ucp_tag_recv_nbx(progress, worker->in, 8, FIRST_DECOY_TAG + i,
					     DECOY_MASK, &plain);
}

static void
cancel_decoys(struct worker *worker, unsigned int count)
{
	(void)worker;
	for (unsigned int i = 0; i < count; i++) {
		ucp_request_cancel(progress, decoys[i]);
		finish(decoys[i]);
	}
}

static void
connect_to_peer(struct board *board, int rank)
{
	ucp_ep_params_t endpoint = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
				     .address = (ucp_address_t *)board->addresses[1 - rank] };
	ucp_address_t *address;
	size_t length;

	must(ucp_worker_get_address(progress, &address, &length));
	if (length > sizeof(board->addresses[rank]))
		worker_fail("ucx", "its address is too long");
	memcpy(board->addresses[rank], address, length);
	ucp_worker_release_address(progress, address);
	for (board->addresses_ready++; board->addresses_ready < 2;)
		sched_yield();
	must(ucp_ep_create(progress, &endpoint, &other));
}

int
main(int argc, char **argv)
{
	struct worker worker = {
		.board = worker_find_board(argc == 3 ? argv[1] : NULL),
		.rank = argv[2][0] == '1',
		.run = { ping_pong, stream, exchange },
		.post_decoys = post_decoys,
		.cancel_decoys = cancel_decoys,
	};
	ucp_params_t features = { .field_mask = UCP_PARAM_FIELD_FEATURES,
				  .features = UCP_FEATURE_TAG };
	ucp_worker_params_t threads = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
					.thread_mode = UCS_THREAD_MODE_SINGLE };
	ucp_context_h context;

	must(ucp_init(&features, NULL, &context));
	must(ucp_worker_create(context, &threads, &progress));
	connect_to_peer(worker.board, worker.rank);
	worker_serve(&worker);
	ucp_worker_destroy(progress);
	ucp_cleanup(context);
	return EXIT_SUCCESS;
}
