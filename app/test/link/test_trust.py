# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Who may join a link, what a peer gets, and whose files are left alone."""

import fcntl
import os
import socket
import struct
import subprocess

import pytest

from shm.member import GROUP, OTHER_USER, USER, Stage, as_user, mounting, needs_root, unshared
from support.harness import TIMEOUT

OWNER, NAMED_USER, OWNING_GROUP, NAMED_GROUP, MASK, OTHERS = 1, 2, 4, 8, 16, 32


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage


def permit(folder, mode, owner=0, group=0, entries=()):
    """`entries` are an access list's named ones, whose mask is the mode's group part."""
    os.chown(folder, owner, group)
    folder.chmod(mode)
    if entries:
        whole = sorted([(OWNER, mode >> 6, -1), (OWNING_GROUP, 5, -1), (MASK, mode >> 3 & 7, -1),
                        (OTHERS, mode & 7, -1), *entries])
        os.setxattr(folder, "system.posix_acl_access",
                    struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *one) for one in whole))


def is_answered(path, *wrapper):
    """Whether a program that only connects, and has no probe to fail, is spoken to."""
    script = ("import socket, sys; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET);"
              "s.connect(sys.argv[1]); print(len(s.recv(4096)))")
    return int(subprocess.run([*wrapper, "/usr/bin/python3", "-c", script, path], cwd="/",
                              stdout=subprocess.PIPE, check=True, timeout=TIMEOUT).stdout) != 0


# The folder, and whether USER, who is in GROUP, may join root there.
FOLDERS = {
    "root's": (dict(mode=0o755), False),
    "the user's": (dict(mode=0o700, owner=USER), True),
    "the user's, but not to write": (dict(mode=0o577, owner=USER), False),
    "the group's": (dict(mode=0o775, group=GROUP), True),
    "another group's": (dict(mode=0o775, group=GROUP + 1), False),
    "for all but the group": (dict(mode=0o757, group=GROUP), False),
    "for all": (dict(mode=0o777), True),
    "sticky": (dict(mode=0o1777), False),
    "user listed": (dict(mode=0o775, entries=[(NAMED_USER, 7, USER)]), True),
    "group listed": (dict(mode=0o775, entries=[(NAMED_GROUP, 7, GROUP)]), True),
    "listed but masked": (dict(mode=0o755, entries=[(NAMED_USER, 7, USER)]), False),
    "listed to keep out": (dict(mode=0o777, entries=[(NAMED_USER, 5, USER)]), False),
}


@needs_root
def test_the_folder_decides_who_joins(stage):
    first, second = stage.join(), stage.member(*as_user(USER, GROUP))
    for name, (permissions, admitted) in FOLDERS.items():
        first.do("close")
        stage.folder.rmdir()
        stage.folder.mkdir(0o700)
        first.join(stage.path)
        permit(stage.folder, **permissions)
        assert is_answered(stage.path, *as_user(USER, GROUP)) == admitted, name
        if admitted:
            second.join(stage.path).send_to(first)
            second.do("close")
        else:
            second.refusal(stage.path)
    assert f"refused a call from user {USER}" in first.output()
    assert "must be able to write the folder" in second.output()


@needs_root
def test_a_sticky_folder_keeps_even_root_from_a_strangers_link(stage):
    permit(stage.folder, 0o1777)
    first = stage.join(*as_user(USER))
    assert "admits only the first end's user" in stage.member().refusal(stage.path)
    second = stage.join(*as_user(USER))
    second.send_to(first)
    first.do("close")
    assert "admits only the first end's user" in stage.member().refusal(stage.path)


@needs_root
def test_a_stranger_cannot_take_the_seats(stage):
    permit(stage.folder, 0o1777)
    for suffix in ".lock", ".peer":
        squatted = stage.folder / f"link{suffix}"
        squatted.touch()
        squatted.chmod(0o666)
        os.chown(squatted, OTHER_USER, OTHER_USER)
    with open(stage.folder / "link.lock") as held:
        fcntl.lockf(held, fcntl.LOCK_SH)
        stage.join(*as_user(USER)).send_to(stage.join(*as_user(USER)))


@needs_root
def test_a_later_setuid_changes_nothing(stage):
    def dropped():
        return stage.member().do(f"probe link={stage.path}", f"become {USER}", "start")

    ends = [dropped(), dropped()]
    for side in 0, 1, 0:
        ends[0].send_to(ends[1])
        ends[side].do("stop", "start").send_to(ends[1 - side])
        ends[side].kill()
        ends[1 - side].wait_until("up", 0)
        ends[side] = dropped()
    ends[1].send_to(ends[0])


@needs_root
def test_a_read_only_mount_changes_nothing(stage):
    read_only = mounting(stage.folder, stage.folder, "ro")
    permit(stage.folder, 0o775, group=GROUP)
    early = stage.join(*read_only, *as_user(USER, GROUP))
    writer = stage.join()
    early.send_to(writer)
    writer.kill()
    early.wait_until("up", 0)
    stage.join().send_to(early)
    assert "Permission denied" in stage.member(*read_only, *as_user(USER)).refusal(stage.path)


@needs_root
def test_a_user_namespace_tells_strangers_from_peers(stage):
    """In there the folder's owner, a stranger and a rightful peer all have the same number."""
    contained = [*as_user(USER, GROUP), *unshared("--user", "--map-root-user")]
    permit(stage.folder, 0o775, group=GROUP)
    first = stage.join(*contained)
    assert not is_answered(stage.path, *as_user(OTHER_USER))
    stage.join(*as_user(OTHER_USER, GROUP)).send_to(first)


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_SEQPACKET, socket.SOCK_DGRAM])
def test_another_programs_socket_is_left_alone(stage, kind):
    member = stage.member()
    with socket.socket(socket.AF_UNIX, kind) as theirs:
        theirs.bind(str(stage.path))
        inode = stage.path.stat().st_ino
        assert "another program's" in member.refusal(stage.path)
    member.refusal(stage.path)
    assert [path.stat().st_ino for path in stage.folder.iterdir()] == [inode]


def test_a_dead_socket_is_replaced_only_with_the_first_protocols_mark(stage):
    lock = stage.folder / "link.lock"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as dead:
        dead.bind(str(stage.path))
    lock.write_text("another program's")
    for path in stage.path, lock:
        path.chmod(0o666)
    assert "another program's" in stage.member().refusal(stage.path)
    lock.write_text("")
    stage.join().send_to(stage.join())


def test_only_tacks_own_files_are_deleted(stage):
    (stage.folder / "link.lock").write_text("somebody's")
    first, second = stage.join(), stage.join()
    first.send_to(second)
    first.kill()
    stage.path.unlink(missing_ok=True)
    stage.path.write_text("put there since")
    second.do("close")
    assert sorted(path.read_text() for path in stage.folder.iterdir()) == [
        "put there since", "somebody's"]


def test_a_file_that_has_replaced_an_ends_socket_outlasts_that_end(stage):
    member = stage.join()
    (stage.folder / "draft").write_text("put there since")
    (stage.folder / "draft").replace(stage.path)
    member.do("close")
    assert stage.path.read_text() == "put there since"


def test_a_symbolic_link_is_not_followed(stage):
    stage.join()
    (stage.folder / "alias").symlink_to(stage.path)
    assert "is not a socket" in stage.member().refusal(stage.folder / "alias")


def test_the_longest_path_has_room_for_both_ends(stage):
    stage.path = stage.folder / ("x" * 244)
    stage.join().send_to(stage.join())


@needs_root
@pytest.mark.parametrize("owner, pointers", [("auto", 0), ("1", 1)])
def test_a_guarded_heap_is_shared_only_on_its_owners_word(stage, owner, pointers):
    permit(stage.folder, 0o700, owner=USER)
    guarded = stage.member(*as_user(USER)).do("dumpable 0")
    guarded.join(stage.path, f"inline=never,share={owner}")
    peer = stage.join(*as_user(USER), devargs="share=1")
    guarded.send_to(peer)
    assert guarded.ask()["pointers"] == pointers and len(peer.heaps()) == 1 + pointers
    assert ("sends no pointers" in guarded.output()) == (not pointers)


@needs_root
def test_a_peer_that_has_dropped_its_privileges_gets_no_heap(stage):
    peer = stage.join(devargs="share=1").do(f"become {USER}", "dumpable 1")
    stage.join(devargs="inline=never").send_to(peer)
    assert len(peer.heaps()) == 1


def test_a_core_file_would_hold_nothing_of_the_peer(stage):
    crasher, peer = stage.member(), stage.member()
    crasher.ask()
    (own,) = crasher.heaps()
    crasher.join(stage.path).send_to(peer.join(stage.path))
    shared = [entry for entry in crasher.mappings("memfd:") if entry.split()[4] != own]
    assert len(crasher.heaps()) == 2 and all(" dd" in entry for entry in shared)
