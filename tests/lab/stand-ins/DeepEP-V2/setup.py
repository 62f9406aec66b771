"""STAND-IN for the build of DeepEP V2. It compiles nothing, but wants its submodule and a new enough NCCL."""

import os
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import check_toolkit

check_toolkit()
is_v2_5 = Path("tests/ep").is_dir()
Path("third-party", "deep_jit" if is_v2_5 else "fmt", "greeting.txt").read_text()
nccl = Path(os.environ["EP_NCCL_ROOT_DIR"], "include/version").read_text()
if [int(part) for part in nccl.split(".")] < ([2, 32, 3] if is_v2_5 else [2, 30, 4]):
    raise RuntimeError(f"NCCL {nccl} is too old")

setup(name="deep_ep", version="2.5.0" if is_v2_5 else "2.1.0", packages=["deep_ep"])
