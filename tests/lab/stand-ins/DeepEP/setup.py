"""STAND-IN for the build of DeepEP V1, with the same three ways of finding NVSHMEM or not."""

import os
import subprocess
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension


def find_nvshmem():
    """Returns NVSHMEM's folder and the file name to link, or None."""
    if "NVSHMEM_DIR" in os.environ:
        return os.environ["NVSHMEM_DIR"], "libnvshmem_host.so"
    try:
        from nvidia import nvshmem
    except ImportError:
        return None
    folder = nvshmem.__path__[0]
    return folder, next(Path(folder, "lib").glob("libnvshmem_host.so.*")).name


linking = {}
if found := find_nvshmem():
    print(f" > NVSHMEM path: {found[0]}")
    linking = {"library_dirs": [f"{found[0]}/lib"], "libraries": [f":{found[1]}"]}
else:
    print("Warning: no NVSHMEM; building without internode and low-latency support")

commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip()
setup(
    name="deep_ep",
    version=f"1.2.1+{commit}",
    packages=["deep_ep"],
    ext_modules=[CUDAExtension("deep_ep_cpp", sources=[], **linking)],
    cmdclass={"build_ext": BuildExtension},
)
