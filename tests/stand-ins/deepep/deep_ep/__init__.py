"""STAND-IN for DeepEP's tests at run time. It moves no data and needs no GPU.

Like the real ones it meets its peers on MASTER_ADDR:MASTER_PORT, leaves a worker process running,
sends each rank's traffic through the adapter in NVSHMEM_HCA_LIST (else the first), and prints in
their formats. The word in /etc/stand-in-fault, if any, is what goes wrong on this host.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

FAULT_FILE = Path("/etc/stand-in-fault")
FAULT = FAULT_FILE.read_text().strip() if FAULT_FILE.exists() else ""
NODES, RANK = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
WORDS_A_RANK_SENDS = 10**10
adapters = []


class Buffer:
    def __init__(self, group):
        adapters.append(os.environ.get("NVSHMEM_HCA_LIST", "mlx5_1").split(":")[0])


def start(test_loop, experts, *flags, **numbers):
    parser = argparse.ArgumentParser()
    parser.add_argument("--num-experts", type=int, default=experts)
    parser.add_argument("--num-processes", type=int, default=8)
    for name, default in numbers.items():
        parser.add_argument("--" + name.replace("_", "-"), type=int, default=default)
    for flag in flags:
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args()
    assert arguments.num_experts % (arguments.num_processes * NODES) == 0
    assert arguments.num_processes <= len(list(Path("/sys/bus/pci/devices").glob("0002:00:0?.0")))
    print(f"STAND-IN on {len(os.sched_getaffinity(0))} of {os.cpu_count()} CPUs, rank {RANK} of {NODES}")
    worker = subprocess.Popen(["sleep", "8361"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    for local_rank in range(arguments.num_processes):
        test_loop(local_rank)
    return arguments, worker


def meet_peers():
    """Returns the faults of all nodes."""
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if RANK == 0:
        with socket.create_server(("", address[1])) as server:
            peers = [server.accept()[0].makefile("rw") for _ in range(NODES - 1)]
        faults = [FAULT] + [peer.readline().strip() for peer in peers]
        for peer in peers:
            print(*faults, file=peer, flush=True)
        return faults
    while True:
        try:
            master = socket.create_connection(address).makefile("rw")
        except OSError:
            time.sleep(0.05)
        else:
            print(FAULT, file=master, flush=True)
            return master.readline().split()


def suffer(faults):
    if FAULT == "crash":
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    if FAULT == "mute":
        sys.stdout = open(os.devnull, "w")
    if FAULT == "port-down":
        Path("/sys/class/infiniband/mlx5_3/ports/1/state").write_text("1: DOWN\n")
    while {"crash", "hang", "port-down"} & set(faults):
        time.sleep(60)


def send(speed):
    """Counts the traffic, and returns the speed that the adapters in use allow."""
    for adapter in adapters:
        counter = Path(f"/sys/class/infiniband/{adapter}/ports/1/counters/port_xmit_data")
        counter.write_text(f"{int(counter.read_text()) + WORDS_A_RANK_SENDS}\n")
    return speed * len(set(adapters)) / 8


def print_checks():
    for previous in (False, True):
        for is_async in (False, True):
            for kind in ("BF16", "BF16", "FP8"):
                for top_k in ("without", "with"):
                    what = f"{kind}, {top_k} top-k (async={is_async}, previous={previous})"
                    print(f"[testing] Running with {what} ...", end="", flush=True)
                    print(" passed", flush=True)


def print_best(rates):
    for phase in ("dispatch (FP8)", "dispatch (BF16)", "combine"):
        print(f"[tuning] SMs 24, NVL chunk 4: {rates} ")
        print(f"[tuning] Best {phase}: SMs 24, NVL chunk 4: {rates}")
