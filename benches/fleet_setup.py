"""Lab hosts and the controller's files, as the fleet benchmark needs them."""

from collections.abc import Iterator
from contextlib import contextmanager

import fleet_tasks
from lab import CONTROLLER, Lab, lab

SSH = f"-i {CONTROLLER}/lab_key -o UserKnownHostsFile={CONTROLLER}/known_hosts -o BatchMode=yes"
# What every tool has to run on a fresh host.
APT_ALONE = "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y lab-hello"
PACKAGES = 1500
Endpoints = list[tuple[str, int]]

# OpenSSH's client prefers sntrup761, which costs several times as much. The hosts offer nothing but
# curve25519, so no client can use another exchange.
ONE_KEY_EXCHANGE = """
echo KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org >/etc/ssh/sshd_config.d/0-bench.conf
kill "$(cat /run/sshd.pid)"
while [ -e /run/sshd.pid ]; do sleep 0.02; done
/usr/sbin/sshd -E /var/log/sshd.log
until [ -s /run/sshd.pid ]; do sleep 0.02; done
"""

# A stand-in for a GPU image's packages: the host's own records under new names, with no files.
FILL_DPKG = f"""
cd /var/lib/dpkg
awk -v RS= -v 'ORS=\\n\\n' '{{ own[NR] = $0; print }} END {{
    for (n = NR; n < {PACKAGES}; n++) {{
        copy = own[n % NR + 1]; sub(/^Package: /, "Package: copy" n "-", copy); print copy
    }}
}}' status >filled
mv filled status
test "$(grep -c '^Package: ' status)" = {PACKAGES}
"""


@contextmanager
def fleet(count: int) -> Iterator[Lab]:
    with lab("hosts", count) as hosts:
        hosts.on_each(ONE_KEY_EXCHANGE)
        prepare(hosts)
        yield hosts


def write(name: str, text: str) -> None:
    (CONTROLLER / name).write_text(text)


def prepare(hosts: Lab, endpoints: Endpoints | None = None, twenties: int = 1, package: str = "lab-hello") -> None:
    """Writes the same tasks and hosts for each tool."""
    endpoints = endpoints or [(address, 22) for address in hosts.addresses]
    write("tasks.toml", fleet_tasks.for_fabprov(twenties, package))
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
