"""STAND-IN for DeepEP's internode test. It takes --num-experts."""

import os

import deep_ep


def test_loop(local_rank):
    os.environ["NVSHMEM_HCA_LIST"] = f"mlx5_{local_rank + 1}:1"
    deep_ep.Buffer(None)


_, worker = deep_ep.start(test_loop, 256)
assert deep_ep.NODES > 1
faults = deep_ep.meet_peers()
deep_ep.suffer(faults)
print(f"[config] num_tokens=4096, hidden=7168, num_topk_groups={min(deep_ep.NODES, 4)}, num_topk=8")
deep_ep.print_checks()
speed = deep_ep.send(23 if "slow" in faults else 62)
deep_ep.print_best(f"100 + 900 us, {speed:.2f} GB/s (RDMA), {speed * 3.27:.2f} GB/s (NVL)")
worker.kill()
