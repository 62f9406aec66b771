"""Starts a lab of throwaway hosts for a benchmark. It needs root."""

import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SCRIPT = str(Path(__file__).resolve().parent.parent / "tests" / "lab" / "lab")
FOLDER = Path(f"/var/tmp/fabprov-bench-{os.getpid()}")
CONTROLLER = FOLDER / "controller"
ENV = os.environ | {"FABPROV_LAB_DIR": str(FOLDER), "HOME": str(CONTROLLER)}


@dataclass
class Lab:
    addresses: list[str]

    def start(self, *command: str) -> subprocess.Popen[str]:
        """Runs `lab COMMAND...` in the controller's folder."""
        return subprocess.Popen(
            [SCRIPT, *command],
            env=ENV,
            cwd=CONTROLLER,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if command[0] != "run" else subprocess.DEVNULL,
            text=True,
        )

    def on_each(self, script: str) -> None:
        """Runs a shell script as root on every host."""
        with ThreadPoolExecutor(8) as pool:
            numbers = range(1, len(self.addresses) + 1)
            list(pool.map(lambda number: self.run("on", f"node{number}", "sh", "-ec", script), numbers))

    def run(self, *command: str) -> str:
        process = self.start(*command)
        printed = process.communicate()[0]
        if process.returncode:
            raise SystemExit(f"{command} exited with {process.returncode}:\n{printed[-3000:]}")
        return printed


@contextmanager
def lab(kind: str, count: int) -> Iterator[Lab]:
    command = [SCRIPT, "hold", kind, str(count)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=ENV, stdin=pipe, stdout=pipe, start_new_session=True) as holder:
        if holder.stdout is None or holder.stdout.readline() != b"ready\n":
            raise SystemExit("the lab did not start")
        yield Lab([f"192.0.2.{number}" for number in range(1, count + 1)])
