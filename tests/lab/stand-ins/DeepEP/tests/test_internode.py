"""STAND-IN for DeepEP's internode test: prints the adapter that each rank would use."""

import os

import deep_ep


def test_loop(local_rank, num_local_ranks):
    node = os.environ.get("RANK", "0")
    group = None
    buffer = deep_ep.Buffer(group,
                            uses_rdma=True)  # fmt: skip
    print(f"node {node} rank {local_rank} of {num_local_ranks}: {buffer.adapter}")


if __name__ == "__main__":
    for rank in range(8):
        test_loop(rank, 8)
