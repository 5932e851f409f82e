/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The files behind EAL's memory, opened afresh for a peer. EAL's own descriptors will not do:
 *  - They carry its locks, which the peer's mapping would hold after this process has died. The
 *    same command run again would then take the old files for its own, and write over them.
 *  - Other drivers have them too, and zero-copy memif closes them.
 * Any thread may call these.
 */

#ifndef TACK_LINK_FILES_H
#define TACK_LINK_FILES_H

#include <link_message.h>

/*
 * With EAL's memory locked. Opens the file of each piece of the memory at `start`, for which EAL
 * has named `eal_fds`. Returns 0, or a negative errno with `fds` empty.
 */
int link_files_open(uintptr_t start, const struct link_map *map, const int *eal_fds,
		    struct tack_shm_fds *fds);

#endif /* TACK_LINK_FILES_H */
