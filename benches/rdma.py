"""Runs the rdma suite and ib_write_bw in turn between two Soft-RoCE VMs. Usage: rdma.py FABPROV.

It shows that both count alike. Emulated Soft-RoCE says nothing about speed.
"""

import json
import statistics
import sys

from lab import CONTROLLER, lab

RUNS = 3
# Small enough that emulation drains it at once, so that both keep the same amount in flight.
BYTES, QUEUE_PAIRS, DEPTH, SECONDS = 16384, 2, 2, 8
SETTINGS = f"""
[suites.rdma]
message_bytes = {BYTES}
queue_pairs = {QUEUE_PAIRS}
depth = {DEPTH}
duration = "{SECONDS // 2}s"
floors.rdma_write_host = 0.001
"""
# It measures the middle half of its duration.
PERFTEST = f"ib_write_bw -d rxe0 -x 1 -F -s {BYTES} -q {QUEUE_PAIRS} -t {DEPTH} -Q 1 -D {SECONDS}"


def main() -> None:
    ours, theirs = [], []
    with lab("vms", 2) as vms:
        with (CONTROLLER / "inventory.toml").open("a") as inventory:
            inventory.write(SETTINGS)
        for node in "node1", "node2":
            vms.run("soft-roce", node)
        for _ in range(RUNS):
            report = vms.run("run", sys.argv[1], "validate", "--suite", "rdma", "--accept", "--json")
            writes = [row for row in json.loads(report)["measurements"] if row["metric"] == "rdma_write_host"]
            ours.append(1e3 * writes[0]["median"])

            server = vms.start("login", "node2", PERFTEST)
            vms.run("on", "node2", "sh", "-c", "until ss -Hltn sport = 18515 | grep -q .; do sleep 0.2; done")
            rows = [row.split() for row in vms.run("login", "node1", f"{PERFTEST} node2").splitlines()]
            server.communicate()
            # Its own Gb/s has two decimals, too few here. This column is in MiB/s.
            theirs.append(next(float(row[3]) for row in rows if row[:1] == [str(BYTES)]) * 8 * 2**20 / 1e6)
    for name, values in ("fabprov", ours), ("ib_write_bw", theirs):
        print(f"{name:12}{statistics.median(values):8.1f} Mb/s  ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
