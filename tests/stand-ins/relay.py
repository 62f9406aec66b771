"""STAND-IN for a network that fails: a ProxyCommand that breaks once, at a chosen point of a run.

Usage: relay.py HOST STATE. The file STATE holds "ACTION WRITES DELAY". After the controller's WRITES-th
write, counted over all its connections, and DELAY seconds, the relay acts: "cut" closes the link,
"mute" passes nothing more but keeps it open, and "kill" kills the controller.
"""

import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

state = Path(sys.argv[2])
action, writes, delay = state.read_text().split()
controller = os.getppid()
link = socket.create_connection((sys.argv[1], 22))
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
left, due = int(writes), None


def save(text):
    state.with_suffix(".new").write_text(text)
    state.with_suffix(".new").replace(state)


def act():
    save("done 0 0")
    if action == "kill" and os.getppid() == controller:
        os.kill(controller, signal.SIGKILL)
    while action == "mute" and os.read(0, 1 << 16):
        pass
    sys.exit()


while due is None or time.monotonic() < due:
    timeout = None if due is None else max(due - time.monotonic(), 0)
    for source in select.select([0, link], [], [], timeout)[0]:
        data = link.recv(1 << 16) if source is link else os.read(0, 1 << 16)
        if not data and due is None:
            sys.exit()
        if not data:
            act()
        if source is link:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            continue
        link.sendall(data)
        if action != "done" and due is None:
            left -= 1
            save(f"{action} {left} {delay}")
            due = time.monotonic() + float(delay) if left == 0 else None
act()
