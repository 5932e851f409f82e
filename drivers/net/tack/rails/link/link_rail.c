/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The link's operations. rail.h says which thread may call each. */

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <rte_cpuflags.h>
#include <rte_string_fns.h>

#include "link_kind.h"
#include "link_rail.h"
#include "logs.h"

#define MAX_DESCRIPTORS 32768

static bool
use_avx2(void)
{
#ifdef RTE_ARCH_X86
	return rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_256 &&
	       rte_cpu_get_flag_enabled(RTE_CPUFLAG_AVX2) == 1 &&
	       rte_cpu_get_flag_enabled(RTE_CPUFLAG_BMI2) == 1;
#else
	return false;
#endif
}

static void
name_bursts(struct tack_rail *rail)
{
	strlcpy(rail->burst_mode, use_avx2() ? "AVX2" : "portable", sizeof(rail->burst_mode));
}

static int
join(struct link_rail *link, enum tack_shm_side side)
{
	const char *name = link->rail->name, *path = link->meeting.path;
	int error = tack_shm_meeting_join(&link->meeting, name, side, LINK_GREETING);
	char why[TACK_SHM_LONG_PATH_SIZE + TACK_RAIL_TEXT_SIZE];

	if (strchr(name, '/') == NULL && getenv("TACK_RUNTIME_DIR") != NULL &&
	    secure_getenv("TACK_RUNTIME_DIR") == NULL)
		TACK_LOG(WARNING,
			 "link %s: a program with file capabilities or setuid ignores "
			 "TACK_RUNTIME_DIR, and meets at %s; give both ends one path",
			 name, path);
	if (error != 0) {
		tack_shm_meeting_explain(&link->meeting, name, error, why, sizeof(why));
		TACK_LOG(ERR, "link %s%s", name, why);
		return error;
	}
	error = link_capture_open(&link->capture, &link->meeting, link->options.label);
	if (error != 0)
		TACK_LOG(NOTICE, "link %s cannot be captured: %s", name, tack_shm_strerror(error));
	return 0;
}

static int
rail_open(struct tack_rail *rail, const struct tack_rail_options *options)
{
	const char *arena = options->texts[LINK_KEY_EXCHANGE];
	struct link_rail *link = malloc(sizeof(*link));
	const int kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	int error = link == NULL ? -ENOMEM : kick < 0 ? -errno : 0;

	if (error != 0) {
		TACK_LOG(ERR, "cannot open link %s: %s", rail->name, tack_shm_strerror(error));
		goto release;
	}
	*link = (struct link_rail){
		.rail = rail,
		.options = { options->values[LINK_KEY_SHARE], options->values[LINK_KEY_LEND] != 0,
			     options->values[LINK_KEY_EXCHANGE] != 0 },
		.loopback = rail->name[0] == '\0',
		.meeting = TACK_SHM_NO_MEETING,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.progress = PTHREAD_COND_INITIALIZER,
		.kick = kick,
		.rules_file = -1,
		.state_lock = PTHREAD_MUTEX_INITIALIZER,
		.state.speed = RTE_ETH_SPEED_NUM_100G,
		.session.handshake.socket = -1,
	};
	strlcpy(link->options.arena, arena[0] != '\0' ? arena : "default",
		sizeof(link->options.arena));
	strlcpy(link->options.label, options->texts[LINK_KEY_LABEL], sizeof(link->options.label));
	error = link->loopback ? 0 : join(link, options->values[LINK_KEY_SIDE]);
	if (error != 0)
		goto release;
	rail->priv = link;
	rail->caps = (struct tack_rail_caps){
		.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_CHECKSUM |
			       RTE_ETH_RX_OFFLOAD_TCP_LRO,
		.tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS,
		.soft_rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM,
		.max_lro_size = LINK_MAX_UNCUT,
		.max_rx_queues = TACK_MAX_QUEUES,
		.max_tx_queues = TACK_MAX_QUEUES,
		.max_descriptors = MAX_DESCRIPTORS,
		.max_segments = LINK_MAX_SEGMENTS,
		.max_mtu = TACK_MAX_MTU,
		.packet_types = true,
		.classifies = true,
		.rx_interrupts = true,
		.takes_requests = true,
	};
	link_tx_ladder(&rail->tuning.ladder, link->options.lend, link->options.exchange);
	name_bursts(rail);
	return 0;

release:
	if (kick >= 0)
		close(kick);
	free(link);
	return error;
}

static void
replace_rules_file(struct link_rail *link, int file)
{
	if (link->rules_file >= 0)
		close(link->rules_file);
	link->rules_file = file;
}

static void
rail_close(struct tack_rail *rail)
{
	struct link_rail *link = rail->priv;

	link_unread_clear(link);
	link_capture_close(&link->capture);
	if (!link->loopback)
		tack_shm_meeting_leave(&link->meeting);
	close(link->kick);
	replace_rules_file(link, -1);
	free(link);
}

static void
apply_rx_settings(struct link_rail *link)
{
	const bool takes_rules = link->rules_file >= 0 &&
				 (tack_steering_jobs(&link->steering) & TACK_JOB_ACTIONS) != 0;

	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		atomic_store(&link->rxqs[i]->longest, link->settings.mtu + TACK_FRAME_OVERHEAD);
		atomic_store(&link->rxqs[i]->packet_types, link->settings.packet_types);
		atomic_store(&link->rxqs[i]->takes_rules, takes_rules);
	}
}

static bool
is_up_unless_alone(const struct link_rail *link)
{
	return link->session.up || !link->loopback;
}

static int
rail_set(struct tack_rail *rail, const struct tack_rail_settings *settings)
{
	struct link_rail *link = rail->priv;

	pthread_mutex_lock(&link->lock);
	link->settings = *settings;
	apply_rx_settings(link);
	link_post_requests(link);
	if (link->session.outbound != NULL)
		atomic_store(&link->session.outbound->compress, settings->compress);
	if (!settings->enabled) {
		if (link->session.handshake.socket >= 0)
			link_session_end(link, LINK_ENDING_DISCARD);
		tack_shm_meeting_pause(&link->meeting);
		strlcpy(link->detail, "waiting for a peer", sizeof(link->detail));
		eventfd_write(link->kick, 1);
	} else if (link->started) {
		link_thread_await(link, is_up_unless_alone);
	}
	link_update_state(link);
	pthread_mutex_unlock(&link->lock);
	return 0;
}

static void
rail_get_state(struct tack_rail *rail, struct tack_rail_state *state)
{
	struct link_rail *link = rail->priv;

	pthread_mutex_lock(&link->state_lock);
	*state = link->state;
	pthread_mutex_unlock(&link->state_lock);
}

static bool
peer_has_steering(const struct link_rail *link)
{
	return !link->session.handshake.steering_due && !link->session.handshake.steering_awaited;
}

/* The peer classifies. Waiting for it lets a change apply to every packet sent after the call. */
static int
rail_steer(struct tack_rail *rail, const struct tack_steering *table, bool queues)
{
	struct link_rail *link = rail->priv;
	unsigned int taken, jobs;
	bool matches, changed;
	size_t size;
	int file;

	pthread_mutex_lock(&link->lock);
	queues &= !link->unsteered;
	link->port_was_told = link->unsteered;
	link->port_steers &= link->unsteered;
	matches = queues && tack_steering_rules_place(table);
	file = matches ? fcntl(tack_rules_file(table->rules), F_DUPFD_CLOEXEC, 0) : -1;
	/* With no descriptor to spare, the port places the packets. */
	taken = queues && (!matches || file >= 0) ? TACK_JOB_QUEUE | TACK_JOB_HASH : 0;
	jobs = tack_steering_jobs(table) & taken;
	size = jobs != 0 ? TACK_STEERING_BYTES : 0;
	changed = size != link->steering_size || memcmp(&link->steering, table, size) != 0 ||
		  (file >= 0 && link->steering.rules != table->rules);
	link->steering = *table;
	replace_rules_file(link, file);
	apply_rx_settings(link);
	link->steering_size = size;
	link->spreads = (jobs & TACK_JOB_QUEUE) != 0;
	if (link->session.handshake.got_rings && changed) {
		/* A peer that has not answered the last change is frozen: wait for it only once. */
		const bool responsive = peer_has_steering(link);

		link->session.handshake.steering_due = true;
		if (responsive)
			link_thread_await(link, peer_has_steering);
	}
	pthread_mutex_unlock(&link->lock);
	return (int)taken;
}

static void
rail_steered(struct tack_rail *rail)
{
	struct link_rail *link = rail->priv;

	pthread_mutex_lock(&link->lock);
	link->port_steers = link->port_was_told;
	link_update_state(link);
	eventfd_write(link->kick, 1);
	pthread_mutex_unlock(&link->lock);
}

static void
free_queues(struct link_rail *link)
{
	link_lending_stop(link);
	for (int i = 0; i < TACK_MAX_QUEUES; i++) {
		free(link->rxqs[i]);
		free(link->txqs[i]);
		link->rxqs[i] = NULL;
		link->txqs[i] = NULL;
	}
	link->conf = (struct tack_rail_conf){ 0 };
}

static int
make_queues(struct link_rail *link)
{
	const struct tack_rail_conf *conf = &link->conf;
	tack_burst_t receive = link_rx_burst_portable, send = link_tx_burst_portable;

#ifdef RTE_ARCH_X86
	if (use_avx2()) {
		receive = link_rx_burst_avx2;
		send = link_tx_burst_avx2;
	}
#endif
	name_bursts(link->rail);
	link->stopped_rxqs = 0;
	link->lossy = false;
	for (uint16_t i = 0; i < conf->rxq_count; i++) {
		link->rxqs[i] = link_alloc_apart(sizeof(struct link_rxq));
		if (link->rxqs[i] == NULL)
			return -ENOMEM;
		link->rxqs[i]->rail = link->rail;
		link->rxqs[i]->index = i;
		link_rxq_init(link->rxqs[i], conf->rxqs[i], conf->port_id);
		link->stopped_rxqs |= (uint64_t)conf->rxqs[i]->deferred << i;
		link->lossy |= conf->rxqs[i]->drop_when_full;
		conf->rxqs[i]->burst = receive;
		conf->rxqs[i]->queue = link->rxqs[i];
	}
	apply_rx_settings(link);
	for (uint16_t i = 0; i < conf->txq_count; i++) {
		link->txqs[i] = link_alloc_apart(sizeof(struct link_txq));
		if (link->txqs[i] == NULL)
			return -ENOMEM;
		link->txqs[i]->rail_txq = conf->txqs[i];
		link->txqs[i]->send = send;
		conf->txqs[i]->burst = (conf->txqs[i]->offloads & ~TACK_TX_PLAIN_OFFLOADS) != 0
					       ? link_tx_burst_requests
					       : send;
		conf->txqs[i]->queue = link->txqs[i];
	}
	return 0;
}

static int
rail_start(struct tack_rail *rail, const struct tack_rail_conf *conf)
{
	struct link_rail *link = rail->priv;
	int error;

	link->conf = *conf;
	error = make_queues(link);
	if (error == 0)
		error = link_lending_start(link);
	if (error == 0)
		error = link_thread_start(link);
	if (error != 0) {
		TACK_LOG(ERR, "link %s cannot start: %s", link_name(link),
			 error == -EAGAIN
				 ? "no thread; see ulimit -u and -v, and the cgroup's pids.max"
				 : strerror(-error));
		free_queues(link);
	}
	return error;
}

static void
rail_stop(struct tack_rail *rail)
{
	link_thread_stop(rail->priv);
	link_exchange_stop(rail->priv);
	free_queues(rail->priv);
	replace_rules_file(rail->priv, -1);
}

static int
rail_rxq_run(struct tack_rail *rail, uint16_t rxq, bool run)
{
	struct link_rail *link = rail->priv;

	pthread_mutex_lock(&link->lock);
	link->stopped_rxqs = (link->stopped_rxqs & ~RTE_BIT64(rxq)) | (uint64_t)!run << rxq;
	link_post_requests(link);
	link_watch_own_queues(link);
	pthread_mutex_unlock(&link->lock);
	return 0;
}

static int
rail_txq_run(struct tack_rail *rail, uint16_t txq, bool run)
{
	struct link_rail *link = rail->priv;
	struct link_sender *sender;

	pthread_mutex_lock(&link->lock);
	sender = atomic_load(&link->txqs[txq]->sender);
	if (!run && sender != NULL)
		link_sender_withdraw(sender, true);
	pthread_mutex_unlock(&link->lock);
	return 0;
}

static void
rail_update_counters(struct tack_rail *rail)
{
	struct link_rail *link = rail->priv;

	if (!link->lossy)
		return;
	pthread_mutex_lock(&link->lock);
	link_watch_own_queues(link);
	pthread_mutex_unlock(&link->lock);
}

static int
link_txq_reclaim(void *queue, uint32_t most)
{
	struct link_sender *sender = atomic_load(&((struct link_txq *)queue)->sender);

	return sender == NULL ? 0 : (int)link_sender_reclaim(sender, most == 0 ? UINT32_MAX : most);
}

const struct tack_rail_ops tack_link_rail = {
	.open = rail_open,
	.close = rail_close,
	.set = rail_set,
	.get_state = rail_get_state,
	.steer = rail_steer,
	.start = rail_start,
	.stop = rail_stop,
	.rxq_run = rail_rxq_run,
	.txq_run = rail_txq_run,
	.rxq_waiting = link_rxq_waiting,
	.rxq_arm = link_rxq_arm,
	.steered = rail_steered,
	.rxq_monitor = link_rxq_monitor,
	.txq_in_flight = link_txq_in_flight,
	.txq_reclaim = link_txq_reclaim,
	.txq_take_last = link_tx_take_last,
	.txq_furnish = link_txq_furnish,
	.update_counters = rail_update_counters,
};
