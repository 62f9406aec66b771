"""Runs the gpu and nccl suites and PyTorch in turn on this machine's first GPU, and compares them.

Usage: gpu.py FABPROV. PyTorch runs in processes of its own, as fabprov leaves a busy GPU alone.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

RUNS = 5
SOAK_SECONDS = 20
GIB = 1 << 30
NCCL_BYTES = 64 << 20

Figures = dict[str, float]


@dataclass
class Measurement:
    median: float
    size: int | None


def seconds(work: Callable[[], object], runs: int, between: Callable[[], object] = int) -> float:
    """The median time on the device, taken as fabprov takes it."""
    import torch

    marks = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs + 1)]
    for start, end in marks:
        start.record()
        work()
        end.record()
        between()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in marks[1:])) / 1e3


def torch_on_one_gpu(copy_bytes: int) -> Figures:
    import torch

    source = torch.empty(copy_bytes // 4, device="cuda").uniform_()
    target = torch.empty_like(source)
    figures = {"hbm_copy": 2 * copy_bytes / seconds(lambda: target.copy_(source), 15) / 1e9}

    device = source[: GIB // 8]
    host = torch.empty(device.shape, pin_memory=True)
    for metric, to, origin in ("device_to_host", host, device), ("host_to_device", device, host):
        copy_time = min(seconds(partial(to.copy_, origin, non_blocking=True), 15) for _ in range(5))
        figures[metric] = device.nbytes / copy_time / 1e9

    a, b, c, first = (torch.empty(8192, 8192, device="cuda").uniform_(-1, 1).bfloat16() for _ in range(4))
    torch.matmul(a, b.T, out=first)
    # fabprov compares and overwrites each product, and the GPU's power draw dips as it does.
    product_time = seconds(lambda: torch.matmul(a, b.T, out=c), 20, lambda: c.add_(first))
    return figures | {"gemm": 2 * 8192**3 / product_time / 1e12}


def torch_in_a_soak() -> Figures:
    """Products in turns of 500, as fabprov's soak runs them, so that the GPU is as hot."""
    import torch

    a, b, c, first = (torch.empty(8192, 8192, device="cuda").uniform_(-1, 1).bfloat16() for _ in range(4))
    a8, b8, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones((), device="cuda")
    products: dict[str, Callable[[], object]] = {
        "gemm": lambda: torch.matmul(a, b.T, out=c),
        "gemm_fp8": lambda: torch._scaled_mm(a8, b8.T, one, one, out_dtype=torch.bfloat16, out=c),
    }
    turns, start = [], time.monotonic()
    while time.monotonic() - start < SOAK_SECONDS:
        turns.append({name: seconds(work, 500, lambda: c.add_(first)) for name, work in products.items()})
    hot = turns[len(turns) * 3 // 4 :]
    return {name: 2 * 8192**3 / statistics.median(turn[name] for turn in hot) / 1e12 for name in products}


def torch_as_rank(rank: int, store: str) -> Figures:
    """With two ranks, an all-reduce's busbw is its algbw, and an all-to-all's is half of it."""
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
    sent, received = (torch.rand(NCCL_BYTES // 4, device="cuda") for _ in range(2))
    reduce_time = seconds(lambda: [dist.all_reduce(sent) for _ in range(4)], 5) / 4
    exchange_time = seconds(lambda: [dist.all_to_all_single(received, sent) for _ in range(4)], 5) / 4
    dist.destroy_process_group()
    return {
        "node_all_reduce": NCCL_BYTES / reduce_time / 1e9,
        "node_all_to_all": NCCL_BYTES / exchange_time / 2e9,
    }


def peer(*commands: list[str]) -> Figures:
    """Runs this script again, once for each command, and gives what the first one printed."""
    children = [subprocess.Popen([sys.executable, __file__, *command], stdout=subprocess.PIPE) for command in commands]
    outputs = [child.communicate()[0] for child in children]
    if any(child.returncode for child in children):
        sys.exit("PyTorch failed")
    return dict(json.loads(outputs[0].splitlines()[-1]))


def suite(fabprov: str, name: str, *options: str) -> dict[str, Measurement]:
    """The first GPU's figures, each at its largest size."""
    command = [fabprov, "validate", "--local", "--suite", name, "--json", *options]
    result = subprocess.run(command, capture_output=True, check=False)
    report = json.loads(result.stdout)
    if not report["measurements"] or any(f["code"] == "wrong-data" for f in report["findings"]):
        sys.exit(json.dumps(report["findings"], indent=2))
    return {
        row["metric"]: Measurement(row["median"], row["settings"].get("bytes"))
        for row in report["measurements"]
        if row["subject"].get("gpu", 0) == 0
    }


def print_rows(ours: list[dict[str, Measurement]], theirs: list[Figures]) -> None:
    for metric in ours[0]:
        values = [run[metric].median for run in ours]
        median = statistics.median(values)
        row = f"{metric:18}{median:10.2f}{(max(values) - min(values)) / median:9.2%}"
        if metric in theirs[0]:
            other = statistics.median(run[metric] for run in theirs)
            row += f"{other:10.2f}{median / other:8.4f}"
        print(row, flush=True)


def compare(fabprov: str) -> None:
    ours, theirs, walls = [], [], []
    for _ in range(RUNS):
        start = time.monotonic()
        ours.append(suite(fabprov, "gpu"))
        walls.append(time.monotonic() - start)
        theirs.append(peer(["--torch", str(ours[0]["hbm_copy"].size)]))
    print(f"{f'median of {RUNS}':18}{'fabprov':>10}{'range':>9}{'PyTorch':>10}{'ratio':>8}")
    print_rows(ours, theirs)
    print(f"The gpu suite took {min(walls):.1f} to {max(walls):.1f} s.")

    soaked = suite(fabprov, "gpu", "--burn", f"{SOAK_SECONDS}s")
    print(f"After a soak of {SOAK_SECONDS} s:")
    print_rows([{name: soaked[name] for name in ("gemm", "gemm_fp8") if name in soaked}], [peer(["--soak"])])

    collectives = suite(fabprov, "nccl")
    if collectives["node_all_reduce"].size != NCCL_BYTES:
        print("NCCL is compared only on a machine with one GPU.")
        return
    with tempfile.TemporaryDirectory() as folder:
        store = str(Path(folder) / "store")
        print_rows([collectives], [peer(["--rank", "0", store], ["--rank", "1", store])])


def main() -> None:
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    match sys.argv[1:]:
        case ["--torch", copy_bytes]:
            print(json.dumps(torch_on_one_gpu(int(copy_bytes))))
        case ["--soak"]:
            print(json.dumps(torch_in_a_soak()))
        case ["--rank", rank, store]:
            print(json.dumps(torch_as_rank(int(rank), store)))
        case [fabprov]:
            compare(fabprov)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
