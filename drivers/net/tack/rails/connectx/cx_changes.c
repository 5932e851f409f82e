/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Changes an interface's MTU and up state, and puts them back: at the close, at exit, or after a
 * kill when the function is next opened. For that last case a note stands in the interface's alias,
 * which lasts as long as the change does. Control side, once the rail has claimed the interface.
 */

#include <stdio.h>
#include <string.h>

#include <tack_topo.h>

#include "cx_device.h"

#define NOTE_START "[tack changed "
#define NOTE NOTE_START "mtu %d to %d, up %d to %d]"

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
observe_both(struct cx_changes *changes)
{
	observe(&changes->mtu, cx_netdev_mtu(&changes->netdev));
	observe(&changes->up, cx_netdev_is_enabled(&changes->netdev));
}

static void
read_note(struct cx_changes *changes)
{
	struct cx_change mtu, up;
	char alias[CX_ALIAS_SIZE];
	const char *note;

	if (!cx_netdev_alias(&changes->netdev, alias))
		return;
	note = strstr(alias, NOTE_START);
	/* NOLINTNEXTLINE(cert-err34-c): the kernel checks the values */
	if (note != NULL && sscanf(note, NOTE, &mtu.found, &mtu.left, &up.found, &up.left) == 4) {
		changes->mtu = mtu;
		changes->up = up;
	}
}

/* Behind the administrator's own alias. Where sysfs is read-only there is no note. */
static void
write_note(struct cx_changes *changes)
{
	char old[CX_ALIAS_SIZE], alias[2 * CX_ALIAS_SIZE];
	int kept;

	if (!cx_netdev_alias(&changes->netdev, old))
		return;
	kept = strstr(old, NOTE_START) != NULL ? strstr(old, NOTE_START) - old : (int)strlen(old);
	snprintf(alias, sizeof(alias), "%.*s" NOTE, kept, old, changes->mtu.found,
		 changes->mtu.left, changes->up.found, changes->up.left);
	if (!is_changed(changes->mtu) && !is_changed(changes->up))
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
	ret = change == &changes->mtu ? cx_netdev_set_mtu(&changes->netdev, value)
				      : cx_netdev_enable(&changes->netdev, value != 0);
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

static void
put_back(struct cx_changes *changes)
{
	int ret = 0, second = 0;

	observe_both(changes);
	/* The host may have begun to use it meanwhile. */
	if (changes->up.found < changes->up.left && host_uses(changes))
		changes->up.found = changes->up.left;
	if (is_changed(changes->mtu))
		ret = apply(changes, &changes->mtu, changes->mtu.found);
	if (is_changed(changes->up))
		second = apply(changes, &changes->up, changes->up.found);
	write_note(changes);
	ret = ret != 0 ? ret : second;
	if (ret != 0 && ret != -ENODEV)
		TACK_LOG(WARNING,
			 "cannot leave %s as it was found: %s; run: ip link set %s mtu %d %s",
			 changes->netdev.name, strerror(-ret), changes->netdev.name,
			 changes->mtu.found, changes->up.found != 0 ? "up" : "down");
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

/* `words` are those that `ip link set` would take. */
static int
request(struct cx_device *device, struct cx_change *change, int value, const char *words)
{
	const char *name = device->changes.netdev.name;
	struct tack_topo_error use;
	int ret;

	if (value == change->left)
		return 0;
	ret = value == change->found ? 0 : tack_topo_host_use(name, &use);
	if (ret != 0) {
		TACK_LOG(ERR, "%s: %s; to change it all the same, first run: ip link set %s %s",
			 device->name, use.text, name, words);
		return ret;
	}
	ret = apply(&device->changes, change, value);
	if (ret == -EPERM)
		TACK_LOG(ERR,
			 "%s: changing %s needs CAP_NET_ADMIN; or first run: ip link set %s %s",
			 device->name, name, name, words);
	else if (ret != 0)
		TACK_LOG(ERR, "%s: cannot set %s %s: %s", device->name, name, words,
			 strerror(-ret));
	return ret;
}

/* Never below what was found: RoCE and the card's virtual functions would lose it too. */
int
cx_change_mtu(struct cx_device *device, uint16_t mtu)
{
	struct cx_change *change = &device->changes.mtu;
	char words[sizeof("mtu 65535")];
	int ret = 0;

	snprintf(words, sizeof(words), "mtu %u", mtu);
	pthread_mutex_lock(&lock);
	observe_both(&device->changes);
	if (mtu > change->left)
		ret = request(device, change, mtu, words);
	else if (RTE_MAX(mtu, change->found) != change->left)
		apply(&device->changes, change, RTE_MAX(mtu, change->found)); /* larger will do */
	pthread_mutex_unlock(&lock);
	return ret;
}

int
cx_change_enabled(struct cx_device *device, bool enabled)
{
	int ret;

	pthread_mutex_lock(&lock);
	observe_both(&device->changes);
	ret = request(device, &device->changes.up, enabled, enabled ? "up" : "down");
	pthread_mutex_unlock(&lock);
	return ret;
}
