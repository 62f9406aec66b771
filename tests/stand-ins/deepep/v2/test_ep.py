"""STAND-IN for DeepEP V2's test. NCCL_IB_HCA chooses its adapters, and its checks come last."""

import os

import deep_ep

defaults = {"num_tokens": 4096, "hidden": 7168, "num_topk": 6, "num_sms": 0, "allow_hybrid_mode": 1}
arguments, worker = deep_ep.start(lambda _: None, 256, "--test-first-only", **defaults)
assert arguments.test_first_only and arguments.num_sms, "there is no ibstat"
faults = deep_ep.meet_peers()
deep_ep.suffer(faults)
nodes, gpus = deep_ep.NODES, arguments.num_processes
print(f"Config:\n > Ranks: {nodes} x {gpus}\n > Experts: {arguments.num_topk}/{arguments.num_experts}")
print(f" > Tokens: {arguments.num_tokens} (max: {arguments.num_tokens}), hidden: {arguments.hidden}")
print(f" > #SM: {arguments.num_sms}, #QPs: 11/129\n")
print(" > Testing with expert_alignment=128, use_fp8_dispatch=1, num_bias=0 ...")
scale_out = 0
if nodes > 1:
    deep_ep.adapters.extend(name.split(":")[0] for name in os.environ["NCCL_IB_HCA"].lstrip("=").split(","))
    scale_out = deep_ep.send(60 if "slow" in faults else 85)
for operation in ("dispatch", "expanded dispatch", "cached dispatch", "combine", "reduced combine"):
    for rank in range(deep_ep.RANK * gpus, (deep_ep.RANK + 1) * gpus):
        rates = f"{scale_out:.0f} GB/s (SO), 310 GB/s (SU), 1000.000 us, 310000000 bytes"
        print(f"   * EP: {rank:3}/{nodes * gpus} | {operation}: {rates} | copy: 4000 GB/s, 150.000 us")
worker.kill()
assert deep_ep.FAULT != "wrong", "Diff: 0.25"
