# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""A port in stock testpmd: its devargs, hot plugging, telemetry and secondary processes."""

import json
import re

import pytest

from support.guest import run_in_guest
from support.harness import BUILD, DRIVER, TOP, unique, wait_for


@pytest.mark.parametrize("devargs, complaint", [
    ("lnik=x", "unknown devarg 'lnik'"),
    ("nic=auto,allow=a,b", "stray word 'b'"),
    ("inline=sometimes", "inline cannot be 'sometimes'"),
])
def test_a_wrong_word_fails_the_probe_by_either_route(testpmd, devargs, complaint):
    app = testpmd(f"net_tack0,{devargs}", "net_null0")
    assert complaint in app.output()
    assert complaint in app.run(f"port attach net_tack1,{devargs}")
    assert "net_tack" not in app.run("show port summary all")


def test_a_port_comes_and_goes_while_testpmd_runs(testpmd):
    app = testpmd("net_null0")
    for _ in range(2):
        app.run("port attach net_tack0,mac=02-00-00-00-00-2a,txq_node=[0,1]", "port start 1",
                "set portlist 1", "start tx_first")
        wait_for(lambda: app.xstats(1)["rx_good_packets"] > 1000, "traffic")
        assert "02:00:00:00:00:2A" in app.run("show port info 1")
        assert "Device is detached" in app.run("stop", "port stop 1", "port detach 1")
    app.quit()


def test_telemetry_shows_the_peer_and_the_setting(testpmd):
    name = unique("link")
    app = testpmd(f"net_tack0,link={name}@1")
    alone = app.telemetry("/tack/port,0")
    assert (alone["link_up"], alone["rail0"]["name"], alone["rail0"]["node"]) == (0, name, 1)
    assert "peer" in alone["rail0"]["detail"]

    peer = testpmd(f"net_tack0,link={name},inline=never")
    wait_for(lambda: app.link_is_up(0) and peer.link_is_up(0), "the link")
    peer.run("start")
    app.run("start tx_first")
    wait_for(lambda: app.xstats(0)["rx_good_packets"] > 1000, "traffic")
    app.run("stop")
    port, counts = app.telemetry("/tack/port,0"), app.xstats(0)
    assert str(peer.process.pid) in port["rail0"]["detail"]
    assert port["rxq0"]["packets"] == port["rail0"]["rx_packets"] == counts["rx_good_packets"]
    assert port["txq0"]["inline_packets"] == counts["tx_inline_packets"]
    assert port["txq0"]["mode"] == "auto"
    history = app.telemetry("/tack/history,0,0")
    assert history["decision0"]["reason"] and history["decisions"] == len(history) - 1
    assert history[f"decision{history['decisions'] - 1}"]["to"] == port["txq0"]["setting"]
    assert f"Rail 0: link={name}, node 1, up" in app.telemetry("/ethdev/dump_priv,0")
    assert peer.telemetry("/tack/port,0")["txq0"]["setting"] == "never"
    assert "inline=never" in peer.run("show txq info 0 0")


def test_telemetry_reaches_every_queue_and_refuses_nonsense(testpmd):
    links = ",".join(f"link={unique('link')}" for _ in range(8))
    app = testpmd("net_null0", f"net_tack0,{links}",
                  args=["--rxq=20", "--txq=20", "--rxd=64", "--txd=64"])
    assert app.telemetry("/tack/list") == [1]
    keys, first = set(), 0
    while first is not None:
        page = app.telemetry(f"/tack/port,1,{first}")
        keys |= page.keys()
        first = page.get("next_queue")
    assert {"rail7", *(f"{way}xq{i}" for way in "rt" for i in range(20))} <= keys
    for wrong in ["", ",", ",0", ",2", ",-1", ",65537", ",1x", ",1,", ",1,2,3"]:
        assert app.telemetry(f"/tack/port{wrong}") is None
    assert app.telemetry("/tack/history,1,20") is None


def test_the_devargs_are_advertised_and_documented():
    listed = re.search(rb"PMD_INFO_STRING= ([^\0]*)", (BUILD / "drivers" / DRIVER).read_bytes())
    keys = re.findall(r"(\w+)=", json.loads(listed[1])["params"])
    assert {"link", "nic", "port", "inline", "mac"} < set(keys)
    guide = (TOP / "doc/driver.md").read_text()
    assert [key for key in keys if f"`{key}=" not in guide] == []


def test_every_xstat_is_documented(testpmd):
    app = testpmd("net_null0", "net_tack0")
    guide = (TOP / "doc/driver.md").read_text()
    own = app.xstats(1).keys() - app.xstats(0).keys()
    assert [name for name in own if not re.search(r"_(q|rail)0_", name)
            and f"`{name}`" not in guide] == []


SECONDARIES = f"""
export LD_LIBRARY_PATH={BUILD}/drivers
eal="--no-pci --file-prefix=first -d {DRIVER}"
mkfifo /tmp/typed
stdbuf -o0 dpdk-testpmd -l 0,1 $eal --vdev net_tack0 -- -i --total-num-mbufs=4096 --no-numa \\
    </tmp/typed >/tmp/primary 2>&1 &
exec 3>/tmp/typed
echo start tx_first >&3
until grep -q 'TX offloads' /tmp/primary; do sleep 0.2; kill -0 $! || exit; done
timeout 60 dpdk-proc-info $eal -- --xstats --show-port --show-port-private
{BUILD}/app/test/port/secondary $eal --proc-type=secondary; echo "secondary gave $?"
printf 'show port info 0\\nquit\\n' >&3
wait $!; echo "primary gave $?"
grep 'Link status' /tmp/primary
"""


@pytest.mark.full
def test_secondary_processes_read_and_do_no_harm():
    done = run_in_guest({"all": SECONDARIES})["all"]
    printed = done.stdout + done.stderr
    assert re.search(r"rx_mini_cqes: [1-9]", printed), printed
    assert "Rail 0: loopback, up" in printed
    assert "secondary gave 0\n" in printed
    assert "primary gave 0\nLink status: up" in printed
