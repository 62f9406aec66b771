"""Compiles kernels/*.cu to PTX with NVRTC, which needs no GPU. `--check` compares instead.

The compiler is old on purpose: a driver refuses PTX that is newer than itself.
"""

import ctypes
import platform
import subprocess
import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
COMPILER = KERNELS.parent / "target" / "nvrtc"
WHEEL = "nvidia-cuda-nvrtc-cu12==12.1.105"


def load_compiler() -> ctypes.CDLL:
    folder = COMPILER / "nvidia" / "cuda_nvrtc" / "lib"
    if not folder.exists():
        install = ["install", "--quiet", "--no-deps", "--target", str(COMPILER), WHEEL]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.1"))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def compile_to_ptx(nvrtc: ctypes.CDLL, source: Path) -> bytes:
    program = ctypes.c_void_p()

    def output(kind: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
        return text.value

    name = source.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), name, 0, None, None)
    options = [b"--gpu-architecture=compute_80", f"--include-path={KERNELS}".encode()]
    array = (ctypes.c_char_p * len(options))(*options)
    if nvrtc.nvrtcCompileProgram(program, len(options), array) != 0:
        sys.exit(output("ProgramLog").decode())
    return output("PTX")


def main() -> None:
    if platform.machine() != "x86_64":
        print(f"skipped: {WHEEL} is built for x86-64 only")
        return
    nvrtc = load_compiler()
    for source in sorted(KERNELS.glob("*.cu")):
        ptx, committed = compile_to_ptx(nvrtc, source), source.with_suffix(".ptx")
        if "--check" not in sys.argv:
            committed.write_bytes(ptx)
        elif not committed.exists() or committed.read_bytes() != ptx:
            sys.exit(f"{committed.name} does not match {source.name}: run `make kernels`")


if __name__ == "__main__":
    main()
