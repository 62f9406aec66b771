"""STAND-IN for DeepEP's intranode test. It takes --num-experts."""

import deep_ep

_, worker = deep_ep.start(deep_ep.Buffer, 256)
deep_ep.meet_peers()
print("[config] num_tokens=4096, hidden=7168, num_topk=8")
deep_ep.print_checks()
deep_ep.print_best(f"{290 if deep_ep.FAULT == 'behind' else 330:.2f} GB/s (NVL), 1000.00 us")
worker.kill()
