"""A small extension that asks of its host what DeepEP's build does, in each of DeepEP's generations.

It is no part of DeepEP, and borrows only its names, so that the playbook takes it for DeepEP.
"""

import os
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

HERE = Path(__file__).resolve().parent
IS_V1 = (HERE / "tests/test_internode.py").exists()
IS_V2_5 = (HERE / "tests/ep/test_ep.py").exists()

sources, includes, library_folders, link_flags = ["csrc/module.cpp"], [], [], []
compile_flags = {"cxx": ["-O0", "-g0"]}

if not IS_V2_5:
    nvshmem = os.environ["NVSHMEM_DIR"]
    sources.append("csrc/kernel.cu")
    includes.append(f"{nvshmem}/include")
    library_folders.append(f"{nvshmem}/lib")
    compile_flags["cxx"].append("-DWITH_NVSHMEM")
    compile_flags["nvcc"] = ["-rdc=true"]
    compile_flags["nvcc_dlink"] = ["-dlink", f"-L{nvshmem}/lib", "-lnvshmem_device"]
    link_flags += ["-lcuda", "-l:libnvshmem_host.so", "-l:libnvshmem_device.a", f"-Wl,-rpath,{nvshmem}/lib"]

if not IS_V1:
    nccl = os.environ["EP_NCCL_ROOT_DIR"]
    includes += [f"{nccl}/include", str(HERE / "third-party/library/include")]
    compile_flags["cxx"].append("-DWITH_NCCL")
    link_flags += ["-l:libnccl.so.2", f"-Wl,-rpath,{nccl}/lib"]

# V2.1 names no folder for NCCL's library; V2.5 does.
if IS_V2_5:
    library_folders.append(f"{nccl}/lib")
    compile_flags["cxx"] += ["-std=c++20", "-DWITH_FORMAT"]

extension = CUDAExtension(
    "deep_ep_cpp" if IS_V1 else "deep_ep._C",
    sources,
    include_dirs=includes,
    library_dirs=library_folders,
    extra_compile_args=compile_flags,
    extra_link_args=link_flags,
)
setup(
    name="deep_ep",
    version="1.2.1" if IS_V1 else "2.5.0" if IS_V2_5 else "2.1.0",
    packages=["deep_ep"],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension},
)
