/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Ranks that mpirun or Slurm started meet through PMIx. Calls block; the caller's thread only. All
 * ranks must open their contexts in the same order, one at a time.
 */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include <pmix.h>

#include "os.h"
#include "wireup.h"

static pmix_proc_t self;
static pid_t client;	       /* the process that has connected to the launcher, or 0 */
static unsigned int exchanges; /* a key can be published only once */

static int
failed(const char *what, pmix_status_t status)
{
	return tmsg_fail(status == PMIX_ERR_TIMEOUT ? -ETIMEDOUT : -EIO, "PMIx cannot %s: %s", what,
			 PMIx_Error_string(status));
}

static void
disconnect(void)
{
	if (client != getpid())
		return;
	PMIx_Finalize(NULL, 0);
	client = 0;
}

/*
 * The connection lasts until the process exits. The launcher would take a rank that disconnects
 * out of an exchange that quicker ranks have begun, for their next context or for MPI.
 */
static int
connect_once(void)
{
	pmix_status_t status;

	if (client == getpid())
		return 0;
	if (client != 0)
		return tmsg_fail(-EPERM, "a forked child cannot take its parent's rank from PMIx");
	if (getenv("PMIX_NAMESPACE") == NULL)
		return tmsg_fail(-ENOTCONN, "no job name was given, and no PMIx launcher, such as "
					    "mpirun or srun --mpi=pmix, started this process");
	status = PMIx_Init(&self, NULL, 0);
	if (status != PMIX_SUCCESS)
		return failed("reach the launcher", status);
	client = getpid();
	if (atexit(disconnect) == 0)
		return 0;
	disconnect();
	return tmsg_fail_system(-ENOMEM, "cannot open a context");
}

int
tmsg_pmix_open(struct wireup *wireup)
{
	pmix_value_t *size;
	pmix_status_t status;
	pmix_proc_t job;
	int error = connect_once();

	if (error != 0)
		return error;
	wireup->launched = true;
	job = self;
	job.rank = PMIX_RANK_WILDCARD;
	status = PMIx_Get(&job, PMIX_JOB_SIZE, NULL, 0, &size);
	if (status != PMIX_SUCCESS)
		return failed("tell the job's size", status);
	wireup->rank = (int)self.rank;
	wireup->size = (int)size->data.uint32;
	PMIX_VALUE_RELEASE(size);
	return 0;
}

static pmix_status_t
publish(const struct wireup *wireup, const pmix_key_t key, const void *bytes, size_t size)
{
	pmix_value_t value = { .type = PMIX_BYTE_OBJECT, .data.bo = { (char *)bytes, size } };
	pmix_info_t directives[] = {
		{ .key = PMIX_COLLECT_DATA, .value = { PMIX_BOOL, .data.flag = true } },
		{ .key = PMIX_TIMEOUT,
		  .value = { PMIX_INT, .data.integer = (wireup->timeout_ms - 1) / 1000 + 1 } },
	};
	pmix_status_t status = PMIx_Put(PMIX_GLOBAL, key, &value);

	if (status == PMIX_SUCCESS)
		status = PMIx_Commit();
	return status == PMIX_SUCCESS ? PMIx_Fence(NULL, 0, directives, 2) : status;
}

static pmix_status_t
look_up(int rank, const pmix_key_t key, void *bytes, size_t size)
{
	pmix_proc_t owner = self;
	pmix_status_t status;
	pmix_value_t *value;

	owner.rank = rank;
	status = PMIx_Get(&owner, key, NULL, 0, &value);
	if (status != PMIX_SUCCESS)
		return status;
	if (value->type == PMIX_BYTE_OBJECT && value->data.bo.size == size)
		memcpy(bytes, value->data.bo.bytes, size);
	else
		status = PMIX_ERR_TYPE_MISMATCH;
	PMIX_VALUE_RELEASE(value);
	return status;
}

int
tmsg_pmix_gather(struct wireup *wireup, const void *mine, size_t size, void *all)
{
	pmix_status_t status;
	pmix_key_t key;

	snprintf(key, sizeof(key), "tack.msg.%u", exchanges++);
	status = publish(wireup, key, mine, size);
	for (int peer = 0; peer < wireup->size && status == PMIX_SUCCESS; peer++)
		status = look_up(peer, key, (char *)all + peer * size, size);
	return status == PMIX_SUCCESS ? 0 : failed("exchange addresses", status);
}
