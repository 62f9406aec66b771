"""STAND-IN for DeepEP's low-latency test. It takes --num-experts."""

import os

import deep_ep


def test_loop(local_rank):
    os.environ["NVSHMEM_HCA_LIST"] = f"mlx5_{local_rank + 1}:1"
    deep_ep.Buffer(None)


arguments, worker = deep_ep.start(test_loop, 288, "--disable-nvlink")
deep_ep.meet_peers()
print("Allocating buffer size: 2116.292096 MB ...")
speed = deep_ep.send(46) if arguments.disable_nvlink else 190
if deep_ep.FAULT == "no-ibgda" or arguments.num_processes == 1:
    print("WARN: init failed for transport: IBGDA")
assert deep_ep.FAULT != "wrong", "Diff: 0.25"
rate = f"bandwidth: {speed:.2f} GB/s, avg_t={22050 / speed:.2f} us"
for rank in range(arguments.num_processes):
    print(f"[rank {rank}] Dispatch + combine {rate}, min_t=100.00 us, max_t=900.00 us")
    print(f"[rank {rank}] Dispatch {rate} | Combine {rate}")
    print(f"[rank {rank}] Dispatch send/recv time: 20.00 + 9.00 us | Combine send/recv time: 25.00 + 9.00 us")
worker.kill()
