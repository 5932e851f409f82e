/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Changes an interface's MTU, up state and pause, and puts them back: at the close, at exit, or
 * after a kill when the function is next opened. For that last case a note stands in the
 * interface's alias, which lasts as long as the change does. Control side, once the rail has
 * claimed the interface.
 */

#include <stdio.h>
#include <string.h>

#include <tack_topo.h>

#include "cx_device.h"

#define NOTE_START "[tack changed "
#define NOTE NOTE_START "mtu %d to %d, up %d to %d"
#define PAUSE_NOTE ", pause %d to %d" /* only if that has changed */
#define COMMAND_SIZE 64

/* Covers the list, and the changes of every device on it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, cx_changes) devices;

static bool
is_changed(struct cx_change change)
{
	return change.found != change.left;
}

/* A value that someone else has set since is the one to keep. */
static void
observe(struct cx_change *change, int now)
{
	if (now >= 0 && now != change->left)
		*change = (struct cx_change){ now, now };
}

static void
observe_all(struct cx_changes *changes)
{
	observe(&changes->mtu, cx_netdev_mtu(&changes->netdev));
	observe(&changes->up, cx_netdev_is_enabled(&changes->netdev));
	observe(&changes->pause, cx_netdev_pause(&changes->netdev));
}

static void
read_note(struct cx_changes *changes)
{
	struct cx_change mtu, up, pause = { 0 };
	char alias[CX_ALIAS_SIZE];
	const char *note;

	if (!cx_netdev_alias(&changes->netdev, alias))
		return;
	note = strstr(alias, NOTE_START);
	/* NOLINTNEXTLINE(cert-err34-c): the kernel checks the values */
	if (note != NULL && sscanf(note, NOTE PAUSE_NOTE, &mtu.found, &mtu.left, &up.found,
				   &up.left, &pause.found, &pause.left) >= 4) {
		changes->mtu = mtu;
		changes->up = up;
		changes->pause = pause;
	}
}

/* Behind the administrator's own alias. Where sysfs is read-only there is no note. */
static void
write_note(struct cx_changes *changes)
{
	char old[CX_ALIAS_SIZE], alias[2 * CX_ALIAS_SIZE], pause[COMMAND_SIZE] = "";
	int kept;

	if (!cx_netdev_alias(&changes->netdev, old))
		return;
	kept = strstr(old, NOTE_START) != NULL ? strstr(old, NOTE_START) - old : (int)strlen(old);
	if (is_changed(changes->pause))
		snprintf(pause, sizeof(pause), PAUSE_NOTE, changes->pause.found,
			 changes->pause.left);
	snprintf(alias, sizeof(alias), "%.*s" NOTE "%s]", kept, old, changes->mtu.found,
		 changes->mtu.left, changes->up.found, changes->up.left, pause);
	if (!is_changed(changes->mtu) && !is_changed(changes->up) && !is_changed(changes->pause))
		alias[kept] = '\0';
	if (strcmp(alias, old) != 0)
		cx_netdev_set_alias(&changes->netdev, alias);
}

/* The note goes first, so that no kill can leave a change without one. */
static int
apply(struct cx_changes *changes, struct cx_change *change, int value)
{
	int before = change->left, ret;

	change->left = value;
	if (is_changed(*change))
		write_note(changes);
	if (change == &changes->mtu)
		ret = cx_netdev_set_mtu(&changes->netdev, value);
	else if (change == &changes->up)
		ret = cx_netdev_enable(&changes->netdev, value != 0);
	else
		ret = cx_netdev_set_pause(&changes->netdev, value);
	if (ret != 0)
		change->left = before;
	write_note(changes);
	return ret;
}

static bool
host_uses(const struct cx_changes *changes)
{
	return tack_topo_host_use(changes->netdev.name, NULL) == -EBUSY;
}

/* The command that would make a change by hand. */
static const char *
command_for(const struct cx_changes *changes, const struct cx_change *change, int value,
	    char command[COMMAND_SIZE])
{
	const char *name = changes->netdev.name;

	if (change == &changes->mtu)
		snprintf(command, COMMAND_SIZE, "ip link set %s mtu %d", name, value);
	else if (change == &changes->up)
		snprintf(command, COMMAND_SIZE, "ip link set %s %s", name,
			 value != 0 ? "up" : "down");
	else
		snprintf(command, COMMAND_SIZE, "ethtool -A %s rx %s tx %s", name,
			 (value & RTE_ETH_FC_RX_PAUSE) != 0 ? "on" : "off",
			 (value & RTE_ETH_FC_TX_PAUSE) != 0 ? "on" : "off");
	return command;
}

static void
put_back(struct cx_changes *changes)
{
	struct cx_change *const all[] = { &changes->mtu, &changes->pause, &changes->up };
	char command[COMMAND_SIZE];

	observe_all(changes);
	/* The host may have begun to use it meanwhile. */
	if (changes->up.found < changes->up.left && host_uses(changes))
		changes->up.found = changes->up.left;
	for (size_t i = 0; i < RTE_DIM(all); i++) {
		int ret = is_changed(*all[i]) ? apply(changes, all[i], all[i]->found) : 0;

		if (ret != 0 && ret != -ENODEV)
			TACK_LOG(WARNING, "cannot leave %s as it was found: %s; run: %s",
				 changes->netdev.name, strerror(-ret),
				 command_for(changes, all[i], all[i]->found, command));
	}
	write_note(changes);
}

void
cx_changes_begin(struct cx_device *device)
{
	struct cx_changes *changes = &device->changes;

	pthread_mutex_lock(&lock);
	changes->netdev = device->netdev;
	changes->process = getpid();
	read_note(changes);
	if (is_changed(changes->mtu) && host_uses(changes))
		changes->mtu.found = changes->mtu.left;
	if (is_changed(changes->pause) && host_uses(changes))
		changes->pause.found = changes->pause.left;
	put_back(changes);
	LIST_INSERT_HEAD(&devices, changes, entry);
	pthread_mutex_unlock(&lock);
}

void
cx_changes_end(struct cx_device *device)
{
	struct cx_changes *changes = &device->changes;

	if (changes->process != getpid())
		return;
	pthread_mutex_lock(&lock);
	LIST_REMOVE(changes, entry);
	put_back(changes);
	pthread_mutex_unlock(&lock);
}

/* It must not wait: exit may come from a signal's handler, or in a forked child. */
RTE_FINI(cx_changes_exit)
{
	struct cx_changes *changes;

	if (pthread_mutex_trylock(&lock) != 0)
		return;
	LIST_FOREACH(changes, &devices, entry)
		if (changes->process == getpid())
			put_back(changes);
	pthread_mutex_unlock(&lock);
}

static int
request(struct cx_device *device, struct cx_change *change, int value)
{
	const char *name = device->changes.netdev.name;
	struct tack_topo_error use;
	char command[COMMAND_SIZE];
	int ret;

	if (value == change->left)
		return 0;
	command_for(&device->changes, change, value, command);
	ret = value == change->found ? 0 : tack_topo_host_use(name, &use);
	if (ret != 0) {
		TACK_LOG(ERR, "%s: %s; to change it all the same, first run: %s", device->name,
			 use.text, command);
		return ret;
	}
	ret = apply(&device->changes, change, value);
	if (ret == -EPERM)
		TACK_LOG(ERR, "%s: changing %s needs CAP_NET_ADMIN; or first run: %s", device->name,
			 name, command);
	else if (ret != 0)
		TACK_LOG(ERR, "%s: cannot do as '%s' would: %s", device->name, command,
			 strerror(-ret));
	return ret;
}

/* Never below what was found: RoCE and the card's virtual functions would lose it too. */
int
cx_change_mtu(struct cx_device *device, uint16_t mtu)
{
	struct cx_change *change = &device->changes.mtu;
	int ret = 0;

	pthread_mutex_lock(&lock);
	observe_all(&device->changes);
	if (mtu > change->left)
		ret = request(device, change, mtu);
	else if (RTE_MAX(mtu, change->found) != change->left)
		apply(&device->changes, change, RTE_MAX(mtu, change->found)); /* larger will do */
	pthread_mutex_unlock(&lock);
	return ret;
}

static int
change_to(struct cx_device *device, struct cx_change *change, int value)
{
	int ret;

	pthread_mutex_lock(&lock);
	observe_all(&device->changes);
	ret = request(device, change, value);
	pthread_mutex_unlock(&lock);
	return ret;
}

int
cx_change_enabled(struct cx_device *device, bool enabled)
{
	return change_to(device, &device->changes.up, enabled);
}

int
cx_change_pause(struct cx_device *device, enum rte_eth_fc_mode mode)
{
	return change_to(device, &device->changes.pause, (int)mode);
}
