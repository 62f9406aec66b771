#!/usr/bin/python3 -S
"""STAND-IN for nccl-tests' all_reduce_perf. It moves no data: its figures are made up.

Every rank reports to rank 0 through /shared, so the table lists the ranks that the launcher really started.
A word in a host's /etc/stand-in-fault makes its jobs go wrong: slow, wrong, crash, hang, exit or no-mpi.
"""

import os
import sys
import time

HEALTHY, SLOW = 450.0, 120.0


def table(ranks):
    """What rank 0 prints. `ranks` holds each rank's host and that host's fault."""
    faults, count = {fault for _, fault in ranks}, len(ranks)
    lines = ["# STAND-IN for nccl-tests", "# Collective test starting: all_reduce_perf", "# Using devices"]
    for rank, (host, _) in enumerate(ranks):
        device = [other for other, _ in ranks[:rank]].count(host)
        lines.append(f"#  Rank {rank} Group 0 Pid 1 on {host} device {device} [0x00] NVIDIA H100 80GB HBM3")
    lines.append("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong")
    busbw, wrong = SLOW if "slow" in faults else HEALTHY, 7 if "wrong" in faults else 0
    algbw = busbw * count / max(1, 2 * (count - 1))
    for size in (1 << 32, 1 << 33):
        group = f"{size / algbw / 1e3:.1f} {algbw:.2f} {busbw:.2f} {wrong}"
        lines.append(f"{size} {size // 4} float sum -1 {group} {group}")
    if "crash" in faults:
        lines[-1] = "stand-in: Test CUDA failure common.cu:1 'uncorrectable ECC error encountered'"
    elif "hang" not in faults:
        lines.append(f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}")
        lines += [f"# Avg bus bandwidth : {busbw}", "# Collective test concluded: all_reduce_perf"]
    return "\n".join(lines) + "\n"


def read(path):
    try:
        with open(path) as file:
            return file.read()
    except FileNotFoundError:
        return ""


def gather(job, rank, count, own):
    folder = f"/shared/ranks-{job}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{rank}", "w") as file:
        file.write(f"{own[0]} {own[1]}\n")
    while rank == 0:
        reports = [read(f"{folder}/{other}") for other in range(count)]
        if all(report.endswith("\n") for report in reports):
            return [report.split() for report in reports]
        time.sleep(0.05)
    return []


def main():
    env, own = os.environ, (os.uname().nodename, read("/etc/stand-in-fault").strip() or "none")
    if "OMPI_COMM_WORLD_RANK" in env:
        job, rank, count = env["PMIX_NAMESPACE"], env["OMPI_COMM_WORLD_RANK"], env["OMPI_COMM_WORLD_SIZE"]
    else:
        job, rank, count = env["SLURM_JOB_ID"], env["SLURM_PROCID"], env["SLURM_NTASKS"]
    ranks = gather(job, int(rank), int(count), own)
    if ranks:
        settings = [f"# {name}={value}" for name, value in sorted(env.items()) if name.startswith("NCCL_")]
        print(*settings, "# " + " ".join(sys.argv[1:]), sep="\n")
        print(table(ranks[:1] if own[1] == "no-mpi" else ranks), end="", flush=True)
    faults = {fault for _, fault in ranks}
    if "hang" in faults:
        time.sleep(3600)
    sys.exit(1 if faults & {"crash", "wrong", "exit"} else 0)


if __name__ == "__main__":
    main()
