"""Times fabprov, Ansible, Mitogen and pyinfra on the same tasks, beside the cost of just logging in.

Usage: fleet.py FABPROV PEERS [PART...]. PEERS is a venv with the other tools. The parts are `first`,
`drift`, `ansible` and `large`, and all run by default.
"""

import re
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fleet_tasks
from lab import CONTROLLER, Lab, lab

FABPROV, PEERS = sys.argv[1], Path(sys.argv[2])
SSH = f"-i {CONTROLLER}/lab_key -o UserKnownHostsFile={CONTROLLER}/known_hosts -o BatchMode=yes"
# What every tool has to run on a fresh host.
APT_ALONE = "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y lab-hello"
Endpoints = list[tuple[str, int]]


def prepare(hosts: Lab, endpoints: Endpoints, twenties: int = 1) -> None:
    def write(name: str, text: str) -> None:
        (CONTROLLER / name).write_text(text)

    write("tasks.toml", fleet_tasks.for_fabprov(twenties))
    write(
        "inventory.toml",
        "playbooks = 'tasks.toml'\nssh = { user = 'cloud', identity_file = 'lab_key', known_hosts = 'known_hosts' }\n"
        + "".join(
            f"hosts.node{number} = {{ address = '{address}', port = {port} }}\n"
            for number, (address, port) in enumerate(endpoints, 1)
        ),
    )
    for script, command in ("floor.sh", "true"), ("apt.sh", f"\"sh -c '{APT_ALONE}'\""):
        logins = (
            f'ssh {SSH} -p {port} cloud@{address} sudo {command} & all="$all $!"\n' for address, port in endpoints
        )
        write(script, "".join(logins) + "for id in $all; do wait $id || exit; done\n")
    write("deploy.py", fleet_tasks.for_pyinfra())
    data = {"ssh_user": "cloud", "ssh_key": "lab_key", "ssh_known_hosts_file": "known_hosts"}
    write("hosts.py", f"hosts = {[(address, data) for address in hosts.addresses]}")
    write("play.yml", fleet_tasks.for_ansible())
    write(
        "ansible.cfg",
        f"[defaults]\nforks = 50\nremote_user = cloud\ninterpreter_python = /usr/bin/python3\n"
        f"[ssh_connection]\npipelining = true\nssh_args = {SSH} -o ControlMaster=auto -o ControlPersist=30s\n",
    )


def seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


def apply(hosts: Lab, expected: str) -> None:
    printed = hosts.run("run", FABPROV, "apply")
    if not re.search(rf"hosts: {expected}\n", printed):
        raise SystemExit(printed)


def pyinfra(hosts: Lab) -> str:
    return hosts.run("run", "sh", "-c", f"{PEERS}/bin/pyinfra -y --sudo hosts.py deploy.py 2>&1")


def ansible(hosts: Lab, *env: str) -> None:
    inventory = ",".join(hosts.addresses) + ","
    printed = hosts.run("run", "env", *env, f"{PEERS}/bin/ansible-playbook", "-i", inventory, "play.yml")
    if printed.count("changed=0") != len(hosts.addresses):
        raise SystemExit(printed[-3000:])


def row(label: str, value: float, against: str = "") -> None:
    print(f"{label:52}{value:8.2f} s  {against}", flush=True)


def drift(hosts: Lab, label: str, runs: int) -> float:
    """The floor and fabprov take turns, so that both meet the same noise."""
    floors, ours = [], []
    for _ in range(runs):
        floors.append(seconds(lambda: hosts.run("run", "sh", "floor.sh")))
        ours.append(seconds(lambda: apply(hosts, r"\d+ unchanged")))
    floor, own = statistics.median(floors), statistics.median(ours)
    row(f"{label}: floor", floor)
    row(f"{label}: fabprov", own, f"{own / floor:.2f}x the floor")
    return own


def direct(hosts: Lab) -> Endpoints:
    return [(address, 22) for address in hosts.addresses]


def first_applies() -> None:
    def on_fresh_hosts(tool: Callable[[Lab], object]) -> float:
        with lab("hosts", 16) as hosts:
            prepare(hosts, direct(hosts))
            return seconds(partial(tool, hosts))

    ours = partial(apply, expected=r"\d+ changed, \d+ unchanged")
    tools: list[Callable[[Lab], object]] = [pyinfra, ours, lambda hosts: hosts.run("run", "sh", "apt.sh")]
    rounds = [[on_fresh_hosts(tool) for tool in tools] for _ in range(3)]
    theirs, own, bare = map(statistics.median, zip(*rounds, strict=True))
    row("first run, 16 hosts: pyinfra", theirs)
    row("first run, 16 hosts: fabprov", own, f"{theirs / own:.1f}x faster")
    row("first run, 16 hosts: ssh and apt alone", bare, f"{theirs / bare:.1f}x faster")


def no_change(with_ansible: bool) -> None:
    with lab("hosts", 16) as hosts:
        prepare(hosts, direct(hosts), 10)
        apply(hosts, ".*")
        many = drift(hosts, "no change, 16 hosts, 200 tasks", 11)
        prepare(hosts, direct(hosts))
        few = drift(hosts, "no change, 16 hosts", 11)
        print(f"200 tasks take {many / few:.2f}x the time of 20")

        relay = hosts.start("run", sys.executable, str(Path(__file__).resolve().with_name("delay.py")), "16")
        if relay.stdout is None or not relay.stdout.readline():
            raise SystemExit("the relay did not start")
        far = [("127.0.0.1", 2200 + number) for number in range(1, 17)]
        prepare(hosts, far)
        apply(hosts, ".*")
        drift(hosts, "no change, 16 hosts, 50 ms away", 11)
        # With one host the CPU is idle, so the time is all round trips.
        for twenties in 1, 10:
            prepare(hosts, far[:1], twenties)
            taken = statistics.median(seconds(lambda: hosts.run("run", FABPROV, "apply")) for _ in range(5))
            row(f"no change, 1 host, 50 ms away, {20 * twenties} tasks: fabprov", taken)
        relay.terminate()

        prepare(hosts, direct(hosts))
        pyinfra(hosts)
        row("no change, 16 hosts: pyinfra", seconds(lambda: pyinfra(hosts)))
        if with_ansible:
            plugins = next(PEERS.glob("lib/*/site-packages/ansible_mitogen/plugins/strategy"))
            mitogen = f"ANSIBLE_STRATEGY_PLUGINS={plugins}", "ANSIBLE_STRATEGY=mitogen_linear"
            for node in range(1, 17):
                hosts.run("on", f"node{node}", "sh", "-c", "apt-get install -y python3-apt; touch /var/lib/apt/lists")
            row("no change, 16 hosts: Ansible with Mitogen", seconds(lambda: ansible(hosts, *mitogen)))
            row("no change, 16 hosts: Ansible", seconds(lambda: ansible(hosts)))


def large() -> None:
    with lab("hosts", 250) as hosts:
        prepare(hosts, direct(hosts))
        # In slices, as 250 runs of apt at once swamp one machine and the lab's package server.
        for first in range(1, 251, 25):
            hosts.run("run", FABPROV, "apply", f"--limit=node[{first}-{first + 24}]")
        drift(hosts, "no change, 250 hosts", 3)
        for count in 16, 125, 250:
            limit = f"--limit=node[1-{count}]"
            hosts.run("run", "time", "-o", "peak", "-f", "%M", FABPROV, "apply", limit)
            print(
                f"controller's peak memory, {count} hosts: {int((CONTROLLER / 'peak').read_text()) * 1024 / 1e6:.0f} MB"
            )


def main() -> None:
    parts = sys.argv[3:] or ["first", "drift", "ansible", "large"]
    agent = Path(FABPROV).with_name("fabprov-agent").read_bytes()
    print(f"the agent is {len(agent) / 1e6:.1f} MB, and about {len(zlib.compress(agent, 2)) / 1e6:.1f} MB on the wire")
    if "first" in parts:
        first_applies()
    if "drift" in parts or "ansible" in parts:
        no_change("ansible" in parts)
    if "large" in parts:
        large()


if __name__ == "__main__":
    main()
