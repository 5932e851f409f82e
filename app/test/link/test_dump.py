# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""tack-dump, as tcpdump reads it."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from link.ends import Player, Programs, finish
from shm.member import USER, Stage, as_user, mounting, needs_root
from support.captures import capture_file, frames_in
from support.harness import BUILD, TIMEOUT, unique, wait_for

DUMP = BUILD / "app/tack-dump"


@pytest.fixture
def programs(short_folder):
    with Programs(short_folder) as programs:
        yield programs


def through_tcpdump(path, *words):
    plain = path.with_name(unique("plain"))
    with path.open("rb") as source, plain.open("wb") as output:
        subprocess.run(["tcpdump", "-r", "-", "-w", "-", *words], stdin=source, stdout=output,
                       check=True, timeout=TIMEOUT)
    return frames_in(plain)


class Dump:
    def __init__(self, programs, *words):
        self.file = programs.folder / unique("dump")
        self.program = programs.start(DUMP, "-w", self.file, programs.link, *words)
        self.program.expect("listening")

    def finish(self):
        """Returns how many frames it has captured, filtered out and missed."""
        said = finish(self.program, signal.SIGINT)
        return tuple(map(int, re.search(r"(\d+) frames captured, (\d+) filtered out, (\d+) missed",
                                        said).groups()))


def swapped(frame):
    return frame[6:12] + frame[:6] + frame[12:]


def from_one_address(frames):
    return [bytes.fromhex("020000000002020000000001") + frame[12:] for frame in frames]


MODES = {
    "default": ("", "tx_good_packets"),
    "pointers": ("inline=never", "tx_pointer_packets"),
    "lending": ("lend=1,inline=never", "rx_lent_packets"),
    "exchange": ("exchange={},inline=exchanged", "rx_exchanged_packets"),
}


@pytest.mark.parametrize("mode", MODES)
def test_it_shows_exactly_what_each_end_sent(programs, testpmd, mode):
    """The second end changes each frame in place, so a late copy would show that."""
    devargs, counter = MODES[mode]
    devargs = devargs.format(unique("dump"))
    frames = from_one_address(frames_in(capture_file("web.pcap")))
    mirror = testpmd(f"net_tack0,link={programs.link},{devargs}")
    mirror.run("set fwd macswap retry", "set burst tx delay 100 retry 1000000", "start")
    player = Player(testpmd, programs, frames, devargs)
    dump = Dump(programs)
    answers = player.play().recorded(len(frames))
    assert dump.finish() == (2 * len(frames), 0, 0)
    assert mirror.xstats(0)[counter] > 0
    assert answers == list(map(swapped, frames))
    assert through_tcpdump(dump.file, "ether src 02:00:00:00:00:01") == frames
    assert through_tcpdump(dump.file, "ether src 02:00:00:00:00:02") == answers
    ahead = 0
    for frame in through_tcpdump(dump.file):
        ahead += 1 if frame[11] == 1 else -1
        assert ahead >= 0, "an answer came before its frame"
    for end in mirror, player.app:
        end.quit()


def test_it_filters_and_follows_an_end_that_comes_later(programs, testpmd):
    path = capture_file("web.pcap")
    frames = frames_in(path)
    programs.echo().expect("the link is")
    dump = Dump(programs, "udp", "or", "len > 1000")
    Player(testpmd, programs, frames).play().recorded(len(frames))
    captured, filtered, missed = dump.finish()
    wanted = through_tcpdump(shutil.copy(path, programs.folder / "in"), "udp or len > 1000")
    assert (captured + filtered, missed) == (2 * len(frames), 0) and filtered > 0
    assert sorted(through_tcpdump(dump.file)) == sorted(2 * wanted)


def test_a_frozen_or_killed_dump_costs_the_link_nothing(programs, testpmd):
    echo = programs.echo()
    app = testpmd(f"net_tack0,link={programs.link}", args=["--txpkts=1500"])
    wait_for(lambda: app.link_is_up(0), "the link")

    def goes_on(count):
        until = app.xstats(0)["rx_good_packets"] + count
        wait_for(lambda: app.xstats(0)["rx_good_packets"] >= until, "packets to go round")

    def kib_kept():
        (file,) = (path for path in os.scandir(f"/proc/{app.process.pid}/fd")
                   if "tack-capture" in os.readlink(path))
        return os.stat(file).st_blocks // 2

    frozen = Dump(programs, "arp")
    second = subprocess.run([DUMP, "-w", "/dev/null", programs.link], capture_output=True,
                            text=True, timeout=TIMEOUT)
    assert second.returncode == 1 and "another tack-dump" in second.stderr
    frozen.program.process.send_signal(signal.SIGSTOP)
    app.run("start tx_first 16")
    goes_on(15000)
    app.run("stop")
    sent = app.xstats(0)["tx_good_packets"]
    finish(echo)
    frozen.program.process.send_signal(signal.SIGCONT)
    captured, filtered, missed = frozen.finish()
    assert missed > 0 and captured + filtered + missed == \
        sent + int(re.search(r"received (\d+)", echo.output())[1])

    programs.echo().expect("the link is up")
    wait_for(lambda: app.link_is_up(0), "the link")
    killed = Dump(programs, "arp")
    app.run("start tx_first")
    wait_for(lambda: kib_kept() > 1000, "the sender to copy")
    killed.program.kill()
    wait_for(lambda: kib_kept() < 100, "the sender to free its copies")
    goes_on(100)
    piped = subprocess.run(f"{DUMP} -c 7 {programs.link} udp | tcpdump -n -r -", shell=True,
                           capture_output=True, text=True, timeout=TIMEOUT)
    assert piped.stdout.count("UDP, length") == 7
    assert not any(count for name, count in app.xstats(0).items() if name.endswith("errors"))


def test_a_peer_that_came_and_went_unseen_is_counted(programs):
    with Stage() as stage:
        programs.link = stage.path
        stays, dump = stage.join(), Dump(programs)
        dump.program.process.send_signal(signal.SIGSTOP)
        visitor = stage.join()
        for _ in range(3):
            visitor.send_to(stays)
        visitor.kill()
        stays.wait_until("up", 0)
        dump.program.process.send_signal(signal.SIGCONT)
        assert dump.finish() == (0, 0, 3)


@needs_root
def test_only_those_who_can_read_the_ends_capture_them(programs):
    with Stage() as stage:
        elsewhere, program = stage.top / "elsewhere", shutil.copy(DUMP, stage.top)
        elsewhere.mkdir()
        stage.folder.chmod(0o777)
        programs.link = stage.path
        first = stage.join()
        second = stage.member(*mounting(stage.folder, elsewhere, "ro")).join(elsewhere / "link")
        stranger = programs.start(*as_user(USER), program, "-w", "/dev/null", stage.path)
        assert stranger.process.wait(TIMEOUT) == 1
        assert "has no end in a process whose memory this user may read" in stranger.output()
        dump = Dump(programs)
        first.send_to(second)
        second.send_to(first)
        assert dump.finish() == (2, 0, 0)


@needs_root
def test_a_strangers_file_is_not_taken_for_an_end(programs):
    with Stage() as stage:
        stage.folder.chmod(0o777)
        stage.join(*as_user(USER))
        stage.folder.chmod(0o755)
        assert programs.start(DUMP, "-w", "/dev/null", stage.path).process.wait(TIMEOUT) == 1


@pytest.mark.parametrize("words, status, said", [
    ([], 2, "give a link"),
    (["-c", "0", "x"], 2, "the count must be"),
    (["./x", "no such filter"], 2, "bad filter"),
    (["./x,side=c"], 2, "side cannot be"),
    (["./x"], 1, "has no end"),
    (["-w", "/dev/full", "./link"], 1, "No space left"),
])
def test_bad_input_gets_a_clear_line_and_overwrites_nothing(programs, words, status, said):
    precious = programs.folder / "precious"
    precious.write_text("kept")
    programs.echo().expect("the link is")
    done = subprocess.run([DUMP, "-w", precious, *words], cwd=programs.folder, capture_output=True,
                          text=True, timeout=TIMEOUT)
    assert done.returncode == status and said in done.stderr.splitlines()[-1]
    assert precious.read_text() == "kept"
