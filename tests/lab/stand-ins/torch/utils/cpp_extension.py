"""STAND-IN for PyTorch's extension builder. It fails where the real one would, but compiles nothing.

A "build" copies one of two ready-made libraries, and adds a line to /var/tmp/extension-builds.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext

import torch

CUDAExtension = Extension
RPATH_PLACEHOLDER = b"@" * 512


def check_toolkit():
    home = os.environ.get("CUDA_HOME")
    nvcc = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    if not os.path.exists(nvcc):
        raise OSError("no CUDA toolkit was found: set CUDA_HOME")
    toolkit = re.search(r"release ([\d.]+)", subprocess.check_output([nvcc, "--version"], text=True))[1]
    if toolkit.split(".")[0] != torch.version.cuda.split(".")[0]:
        raise RuntimeError(f"CUDA version mismatch: the toolkit is {toolkit}, torch is for {torch.version.cuda}")


def link(extension):
    here = Path(__file__).parent
    if not extension.libraries:
        return (here / "without_nvshmem.bin").read_bytes()
    (library,), (folder,) = extension.libraries, extension.library_dirs
    if not Path(folder, library.removeprefix(":")).exists():
        raise RuntimeError(f"ld: cannot find -l{library}")
    rpath = os.fsencode(folder).ljust(len(RPATH_PLACEHOLDER), b"\0")
    return (here / "with_nvshmem.bin").read_bytes().replace(RPATH_PLACEHOLDER, rpath)


class BuildExtension(build_ext):
    def build_extension(self, extension):
        check_toolkit()
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(link(extension))
        with open("/var/tmp/extension-builds", "a") as builds:
            print(self.distribution.get_version(), file=builds)
