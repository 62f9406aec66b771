"""share_folder.py LAB FOLDER HOST...: mounts FOLDER at /shared on namespace hosts, as a stand-in for NFS.

mount(8) can't bind across mount namespaces, but a detached mount can be passed in as a descriptor.
"""

import ctypes
import subprocess
import sys

OPEN_TREE, MOVE_MOUNT, AT_FDCWD, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = 428, 429, -100, 1, 4

lab, folder, *hosts = sys.argv[1:]
for host in hosts:
    tree = ctypes.CDLL(None).syscall(OPEN_TREE, AT_FDCWD, folder.encode(), OPEN_TREE_CLONE)
    attach = (
        "import ctypes, os; os.mkdir('/shared'); "
        f"assert ctypes.CDLL(None).syscall({MOVE_MOUNT}, {tree}, b'', {AT_FDCWD}, b'/shared', "
        f"{MOVE_MOUNT_F_EMPTY_PATH}) == 0"
    )
    subprocess.run([lab, "on", host, "python3", "-c", attach], pass_fds=[tree], check=True)
