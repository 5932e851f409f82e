/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Collectives as chains of WAIT items. For the engine, but for creating and destroying.
 *
 * Each partner has a queue pair. Its chain waits for the words of the partners that come first,
 * writes the data, and then writes our word: the collective's number and signature. A partner is
 * at most one collective ahead, so there are two sets of words and of stages, used in turn.
 *
 * A WAIT tests only for equality, and cannot be taken back. But the card reads our word only when
 * it sends it. So to give a chain up, the CPU first changes that, and then satisfies the WAITs.
 */

#include <stdlib.h>

#include "verbs_mlx5.h"

#define OPCODE_WAIT 0x0f
#define WAIT_ON_DATA 1 /* its modifier */
#define WAIT_EQUAL 1
#define NUMBER_BITS UINT64_C(0xffffffff)
/* In a work request's id, above the partner's rank. Others complete only if they fail. */
#define AWAITED (CHAIN_WORK >> 1)

/* Partners' cards write `heard` and `stages`, at the same offsets on every rank. */
struct board {
	_Atomic uint64_t heard[2][TACK_MSG_MAX_RANKS];
	_Atomic uint64_t ours;
	_Alignas(CACHE_LINE) char stages[2 * CHAIN_BYTES];
};

struct chain {
	struct board *board;
	struct ibv_mr *mr;
	uint64_t word;	      /* that all partners must send */
	unsigned int awaited; /* completions */
	bool posted;
	bool waits; /* rather than only tells */
	bool given_up;
};

struct wait_wqe {
	struct mlx5_wqe_ctrl_seg control;
	__be32 comparison;
	__be32 key;
	__be64 address; /* its low bits are 0, to try again until the test holds */
	uint64_t value; /* these two are as the bytes lie in memory */
	uint64_t mask;
};

bool
tmsg_chain_create(struct endpoint *self, struct verbs_hello *hello)
{
	struct verbs *verbs = self->state;
	struct chain *chain = verbs->chain = calloc(1, sizeof(*chain));

	if (chain != NULL)
		chain->board = tmsg_pages(sizeof(*chain->board));
	if (chain != NULL && chain->board != NULL)
		chain->mr = ibv_reg_mr(verbs->nics[0].pd, chain->board, sizeof(*chain->board),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	if (chain == NULL || chain->mr == NULL)
		return false;
	self->stages = chain->board->stages;
	hello->board_address = (uintptr_t)chain->board;
	hello->board_key = chain->mr->rkey;
	return true;
}

void
tmsg_chain_destroy(struct verbs *verbs)
{
	struct chain *chain = verbs->chain;

	if (chain == NULL)
		return;
	if (chain->mr != NULL)
		ibv_dereg_mr(chain->mr);
	tmsg_pages_free(chain->board, sizeof(*chain->board));
	free(chain);
	verbs->chain = NULL;
}

static _Atomic uint64_t *
word_of(const struct chain *chain, int rank)
{
	return &chain->board->heard[chain->word % 2][rank];
}

/* The word, then its data; partnered by the order of the card's two writes. */
static uint64_t
heard_from(const struct chain *chain, int rank)
{
	return atomic_load_explicit(word_of(chain, rank), memory_order_acquire);
}

static bool
post_wait(struct verbs *verbs, int peer, int watched, uint64_t mask, bool awaited)
{
	struct chain *chain = verbs->chain;
	struct ibv_qp *qp = verbs->peers[peer].chain;
	struct wait_wqe wqe = {
		.comparison = htobe32(WAIT_EQUAL),
		.key = htobe32(chain->mr->lkey),
		.address = htobe64((uintptr_t)word_of(chain, watched)),
		.value = chain->word & mask,
		.mask = mask,
	};

	mlx5dv_set_ctrl_seg(&wqe.control, 0, OPCODE_WAIT, WAIT_ON_DATA, qp->qp_num,
			    awaited ? MLX5_WQE_CTRL_CQ_UPDATE : 0, sizeof(wqe) / RAW_SEGMENT, 0, 0);
	if (!tmsg_mlx5_post(qp, &wqe, CHAIN_WORK | (awaited ? AWAITED : 0) | peer))
		return false;
	chain->awaited += awaited;
	return true;
}

/* Both pointers are into our own board. */
static bool
post_write(struct endpoint *self, int peer, const void *to, const void *from, uint32_t length,
	   bool awaited)
{
	struct verbs *verbs = self->state;
	const struct verbs_hello *hello = &verbs->peers[peer].hello;
	struct chain *chain = verbs->chain;
	struct ibv_sge local = { (uintptr_t)from, length, chain->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = CHAIN_WORK | (awaited ? AWAITED : 0) | peer,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = awaited ? IBV_SEND_SIGNALED : 0,
		.sg_list = &local,
		.num_sge = 1,
		.wr.rdma = { hello->board_address + ((uintptr_t)to - (uintptr_t)chain->board),
			     hello->board_key },
	};

	if (ibv_post_send(verbs->peers[peer].chain, &wr, &bad) != 0)
		return false;
	self->stats->nic_bytes[0] += length;
	chain->awaited += awaited;
	return true;
}

/* The partner's own word wakes us whatever its signature, so that a mismatch is seen at once. */
static bool
post_step(struct endpoint *self, int index, const struct chain_step *step)
{
	struct verbs *verbs = self->state;
	struct chain *chain = verbs->chain;
	const char *data = chain->board->stages + step->offset;
	bool hears_first = (step->after >> index & 1) != 0;
	int peer = self->partners[index];

	if (hears_first && !post_wait(verbs, peer, peer, NUMBER_BITS, true))
		return false;
	for (int i = 0; i < self->partner_count; i++)
		if ((step->after >> i & 1) != 0 &&
		    !post_wait(verbs, peer, self->partners[i], UINT64_MAX, false))
			return false;
	if (step->length != 0 && !post_write(self, peer, data, data, step->length, false))
		return false;
	if (!post_write(self, peer, word_of(chain, self->rank), &chain->board->ours,
			sizeof(uint64_t), true))
		return false;
	return !chain->waits || hears_first || post_wait(verbs, peer, peer, NUMBER_BITS, true);
}

void
tmsg_chain_start(struct endpoint *self, uint32_t number, uint32_t signature,
		 const struct chain_step *steps)
{
	struct verbs *verbs = self->state;
	struct chain *chain = verbs->chain;

	chain->word = (uint64_t)signature << 32 | number;
	chain->posted = true;
	chain->waits = signature != 0;
	chain->given_up = false;
	atomic_store(&chain->board->ours, chain->word);
	for (int i = 0; i < self->partner_count; i++)
		if (!post_step(self, i, &steps[i]))
			tmsg_verbs_note_failure(verbs, self->partners[i], -EIO);
}

/* Our word, then the words that release it; partnered by the card's WAIT and its later read. */
static void
give_up(struct chain *chain, uint32_t number)
{
	if (!chain->given_up)
		atomic_store(&chain->board->ours, number);
	chain->given_up = true;
}

/* The others get a word that looks old, and so wait on until the engine tells them why. */
void
tmsg_chain_excuse(struct endpoint *self, int peer)
{
	struct chain *chain = ((struct verbs *)self->state)->chain;

	if (chain->posted && chain->waits && heard_from(chain, peer) != chain->word)
		give_up(chain, (uint32_t)chain->word - 2);
}

void
tmsg_chain_completed(struct verbs *verbs, uint64_t id, enum ibv_wc_status status)
{
	verbs->chain->awaited -= (id & AWAITED) != 0;
	tmsg_verbs_note_status(verbs, (int)(id % AWAITED), status);
}

/* Gives the chain up if a partner is in another collective. */
static bool
all_agree(const struct endpoint *self, struct chain *chain)
{
	bool all = true;

	for (int i = 0; i < self->partner_count; i++) {
		uint64_t word = heard_from(chain, self->partners[i]);

		if (word != chain->word && (uint32_t)word == (uint32_t)chain->word)
			give_up(chain, (uint32_t)word);
		all &= word == chain->word;
	}
	return all && !chain->given_up;
}

bool
tmsg_chain_poll(struct endpoint *self)
{
	struct chain *chain = ((struct verbs *)self->state)->chain;
	bool agreed;

	if (!chain->posted)
		return false;
	agreed = chain->waits && all_agree(self, chain);
	/* Again each time, since a partner's late word may have replaced what we stored. */
	for (int i = 0; chain->given_up && i < self->partner_count; i++)
		atomic_store(word_of(chain, self->partners[i]), chain->word);
	if (chain->awaited != 0 || (chain->waits && !agreed && !chain->given_up))
		return false;
	chain->posted = false;
	tmsg_chain_ended(self, agreed);
	return true;
}
