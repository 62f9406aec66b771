"""Times fabprov, Ansible, Mitogen and pyinfra on the same tasks, beside the cost of just logging in."""

import argparse
import json
import os
import re
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from fleet_setup import FILL_DPKG, PACKAGES, SSH, fleet, prepare, write
from lab import CONTROLLER, Lab

PARTS = ["first", "drift", "peers", "exec", "packages", "large", "memory"]
LOOP = "[tasks.many]\nbecome = true\nfor_each = '{{ range(1000) | list }}'\nfile.path = '/opt/many/{{ item }}'"


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fabprov", type=Path)
    parser.add_argument("peers", type=Path, help="a venv with the other tools")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--hosts", type=int, default=16)
    parser.add_argument("--large-hosts", type=int, default=250)
    parser.add_argument("--memory-hosts", type=int, default=100)
    parser.add_argument("--mebibytes", type=int, default=32, help="of the file that `memory` sends")
    parser.add_argument("--runs", type=int, default=15, help="for each median; `first` takes at most 3")
    parser.add_argument("--packages-runs", type=int, default=101, help="for `packages`, whose margin is small")
    parsed = parser.parse_intermixed_args()
    for unknown in set(parsed.parts) - set(PARTS):
        parser.error(f"there is no part {unknown}; choose from {', '.join(PARTS)}")
    return parsed


OPTIONS = options()
FABPROV, PEERS = str(OPTIONS.fabprov.resolve()), OPTIONS.peers.resolve()
FEW_RUNS = min(OPTIONS.runs, 3)
MEASURED = "time", "-o", "peak", "-f", "%M", FABPROV


def wait_for_idle_cpus() -> None:
    """Gives up after five seconds."""
    for _ in range(50):
        before = os.times().elapsed, idle_seconds()
        time.sleep(0.1)
        if idle_seconds() - before[1] > 0.75 * (os.times().elapsed - before[0]) * (os.cpu_count() or 1):
            return


def idle_seconds() -> float:
    return float(Path("/proc/uptime").read_text().split()[1])


def seconds(work: Callable[[], object]) -> float:
    # Hosts are still ending the logins of what ran before, which must not count against this.
    wait_for_idle_cpus()
    start = time.monotonic()
    work()
    return time.monotonic() - start


def apply(hosts: Lab, expected: str, *flags: str) -> None:
    printed = hosts.run("run", *MEASURED, "apply", *flags)
    if not re.search(rf"hosts?: {expected}\n", printed):
        raise SystemExit(printed)


def peak() -> str:
    """Of the last apply."""
    return f"controller's peak {int((CONTROLLER / 'peak').read_text().split()[-1]) * 1024 / 1e6:.0f} MB"


def pyinfra(hosts: Lab) -> str:
    return hosts.run("run", "sh", "-c", f"{PEERS}/bin/pyinfra -y --sudo hosts.py deploy.py 2>&1")


def ansible(hosts: Lab, *env: str) -> None:
    inventory = ",".join(hosts.addresses) + ","
    printed = hosts.run("run", "env", *env, f"{PEERS}/bin/ansible-playbook", "-i", inventory, "play.yml")
    if printed.count("changed=0") != len(hosts.addresses):
        raise SystemExit(printed[-3000:])


def row(label: str, value: float, note: str = "") -> None:
    print(f"{label:56}{value:8.2f} s  {note}", flush=True)


def against_floor(hosts: Lab, detail: str, runs: int) -> float:
    """The floor and fabprov take turns, so that both meet the same noise."""
    floors, ours = [], []
    for _ in range(runs):
        floors.append(seconds(lambda: hosts.run("run", "sh", "floor.sh")))
        ours.append(seconds(lambda: apply(hosts, r"\d+ unchanged")))
    floor, own = statistics.median(floors), statistics.median(ours)
    label = f"no change, {len(hosts.addresses)} hosts{detail}"
    row(f"{label}: floor", floor)
    row(f"{label}: fabprov", own, f"{own / floor:.2f}x the floor, {peak()}")
    return own


def first() -> None:
    def on_fresh_hosts(tool: Callable[[Lab], object]) -> float:
        with fleet(OPTIONS.hosts) as hosts:
            return seconds(lambda: tool(hosts))

    theirs = on_fresh_hosts(pyinfra)
    tools: list[Callable[[Lab], object]] = [
        lambda hosts: apply(hosts, r"\d+ changed, \d+ unchanged"),
        lambda hosts: hosts.run("run", "sh", "apt.sh"),
    ]
    rounds = [[on_fresh_hosts(tool) for tool in tools] for _ in range(FEW_RUNS)]
    own, bare = map(statistics.median, zip(*rounds, strict=True))
    label = f"first run, {OPTIONS.hosts} hosts"
    row(f"{label}: pyinfra", theirs)
    row(f"{label}: fabprov", own, f"{theirs / own:.1f}x faster")
    row(f"{label}: ssh and apt alone", bare, f"{theirs / bare:.1f}x faster")


def drift(hosts: Lab) -> None:
    few = against_floor(hosts, "", OPTIONS.runs)
    prepare(hosts, twenties=10)
    apply(hosts, ".*")
    many = against_floor(hosts, ", 200 tasks", OPTIONS.runs)
    print(f"200 tasks take {many / few:.2f}x the time of 20")

    delay = str(Path(__file__).resolve().with_name("delay.py"))
    with hosts.start("run", sys.executable, delay, str(OPTIONS.hosts)) as relay:
        try:
            if relay.stdout is None or not relay.stdout.readline():
                raise SystemExit("the relay did not start")
            far = [("127.0.0.1", 2200 + number) for number in range(1, OPTIONS.hosts + 1)]
            prepare(hosts, far)
            apply(hosts, ".*")
            against_floor(hosts, ", 50 ms away", OPTIONS.runs)
            # With one host the CPU is idle, so the time is all round trips.
            for twenties in 1, 10:
                prepare(hosts, far[:1], twenties)
                times = [seconds(lambda: apply(hosts, r"\d+ unchanged")) for _ in range(FEW_RUNS)]
                row(f"no change, 1 host, 50 ms away, {20 * twenties} tasks: fabprov", statistics.median(times))
            write("tasks.toml", LOOP)
            apply(hosts, ".*")
            times = [seconds(lambda: apply(hosts, "1000 unchanged")) for _ in range(FEW_RUNS)]
            row("no change, 1 host, 50 ms away, 1,000 items: fabprov", statistics.median(times))
        finally:
            relay.terminate()
    prepare(hosts)


def peers(hosts: Lab) -> None:
    label = f"no change, {OPTIONS.hosts} hosts"
    # Ansible's apt module needs python3-apt, and each peer has its own mark for fresh lists.
    hosts.on_each(
        "apt-get install -y python3-apt; cd /var/lib/apt; mkdir -p periodic; touch lists periodic/update-success-stamp"
    )
    start = time.monotonic()
    printed = pyinfra(hosts)
    taken = time.monotonic() - start
    if not re.search(rf"Grand total +{20 * OPTIONS.hosts - OPTIONS.hosts} +- +- ", printed):
        raise SystemExit(f"pyinfra changed something:\n{printed[-3000:]}")
    row(f"{label}: pyinfra", taken)
    plugins = next(PEERS.glob("lib/*/site-packages/ansible_mitogen/plugins/strategy"))
    mitogen = f"ANSIBLE_STRATEGY_PLUGINS={plugins}", "ANSIBLE_STRATEGY=mitogen_linear"
    row(f"{label}: Ansible with Mitogen", seconds(lambda: ansible(hosts, *mitogen)))
    row(f"{label}: Ansible", seconds(lambda: ansible(hosts)))


def against_pdsh(hosts: Lab) -> None:
    pdsh = "env", f"PDSH_SSH_ARGS_APPEND={SSH}", "pdsh", "-S", "-Rssh", "-lcloud", "-w", ",".join(hosts.addresses)
    theirs, ours = [], []
    for _ in range(OPTIONS.runs):
        theirs.append(seconds(lambda: hosts.run("run", *pdsh, "true")))
        ours.append(seconds(lambda: hosts.run("run", FABPROV, "exec", "--", "true")))
    peer, own = statistics.median(theirs), statistics.median(ours)
    row(f"one command, {OPTIONS.hosts} hosts: pdsh", peer)
    row(f"one command, {OPTIONS.hosts} hosts: fabprov exec", own, f"{own / peer:.2f}x pdsh")


def packages(hosts: Lab, runs: int) -> None:
    hosts.on_each(FILL_DPKG)
    against_floor(hosts, f", {PACKAGES:,} packages", runs)


def large(hosts: Lab) -> None:
    # It installs nothing, as this many runs of apt at once would swamp the lab's package server.
    prepare(hosts, package="sudo")
    start = time.monotonic()
    printed = hosts.start("run", *MEASURED, "apply", "--json").communicate()[0]
    taken, result = time.monotonic() - start, json.loads(printed)
    lost = [host for host in result["hosts"] if "error" in host]
    row(f"first run, {len(result['hosts'])} hosts: fabprov", taken, f"{len(lost)} logins lost, {peak()}")
    if result["exit_code"]:
        failed = [task for host in result["hosts"] for task in host["tasks"] if "error" in task]
        raise SystemExit(f"it exited with {result['exit_code']}: {(lost + failed)[:3]}")
    packages(hosts, OPTIONS.runs)


def memory(hosts: Lab) -> None:
    def megabytes_sent() -> float:
        links = dict(line.split(":") for line in hosts.run("run", "cat", "/proc/net/dev").splitlines()[2:])
        return next(int(counts.split()[8]) for name, counts in links.items() if name.strip() == "rail0") / 1e6

    limit, size = f"--limit=node[1-{OPTIONS.memory_hosts}]", OPTIONS.mebibytes << 20
    # The agent goes first, so that what is counted is the file.
    write("tasks.toml", "tasks.folder = { become = true, directory.path = '/opt/large' }")
    apply(hosts, ".*", limit)
    (CONTROLLER / "large").write_bytes(os.urandom(size))
    write("tasks.toml", "tasks.file = { become = true, file = { path = '/opt/large/file', source = 'large' } }")
    for name, expected in ("first run", r"\d+ changed"), ("no change", r"\d+ unchanged"):
        before, start = megabytes_sent(), time.monotonic()
        apply(hosts, expected, limit)
        taken, each = time.monotonic() - start, (megabytes_sent() - before) / OPTIONS.memory_hosts
        label = f"{name}, {OPTIONS.mebibytes} MiB to {OPTIONS.memory_hosts} hosts: fabprov"
        row(label, taken, f"{each:.2f} MB sent to each, {peak()}")


def main() -> None:
    parts = set(OPTIONS.parts or PARTS)
    agent = Path(FABPROV).with_name("fabprov-agent").read_bytes()
    print(f"the agent is {len(agent) / 1e6:.1f} MB, and about {len(zlib.compress(agent, 2)) / 1e6:.1f} MB on the wire")
    if "first" in parts:
        first()
    if parts & {"drift", "peers", "exec", "packages"}:
        with fleet(OPTIONS.hosts) as hosts:
            apply(hosts, ".*")
            if "drift" in parts:
                drift(hosts)
            if "peers" in parts:
                peers(hosts)
            if "exec" in parts:
                against_pdsh(hosts)
            if "packages" in parts:
                packages(hosts, OPTIONS.packages_runs)
    sizes = {"large": OPTIONS.large_hosts, "memory": OPTIONS.memory_hosts}
    if parts & set(sizes):
        with fleet(max(size for part, size in sizes.items() if part in parts)) as hosts:
            if "large" in parts:
                large(hosts)
            if "memory" in parts:
                memory(hosts)


if __name__ == "__main__":
    main()
