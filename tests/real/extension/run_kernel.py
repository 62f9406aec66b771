"""Runs the kernel on one GPU. It takes the place of each generation's test, and has the line that V1's patch needs."""

import os

import deep_ep

COUNT = 4096


def test_loop(local_rank):
    group = None
    buffer = deep_ep.Buffer(group, COUNT)
    buffer.square()
    assert buffer.values.tolist() == [number * number for number in range(COUNT)]
    print(f"the kernel gave {COUNT} right values")


test_loop(int(os.environ.get("LOCAL_RANK", "0")))
