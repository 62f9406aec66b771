"""STAND-IN for DeepEP's low-latency test: prints the adapter that each rank would use."""

import deep_ep


def test_loop(local_rank, num_local_ranks):
    group = None
    buffer = deep_ep.Buffer(group,
                            uses_rdma=True)  # fmt: skip
    print(f"rank {local_rank} of {num_local_ranks}: {buffer.adapter}")


if __name__ == "__main__":
    for rank in range(8):
        test_loop(rank, 8)
