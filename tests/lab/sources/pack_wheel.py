"""pack_wheel.py TREE FOLDER NAME VERSION [REQUIREMENT...]: zips TREE into a wheel in FOLDER."""

import base64
import hashlib
import re
import sys
import zipfile
from pathlib import Path


def record_line(path, content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return f"{path},sha256={digest.decode()},{len(content)}\n"


def pack(tree, folder, name, version, *requirements):
    info = f"{name}-{version}.dist-info"
    paths = sorted(path for path in Path(tree).rglob("*") if path.is_file())
    files = {str(path.relative_to(tree)): path.read_bytes() for path in paths}

    metadata = ["Metadata-Version: 2.1", f"Name: {name.replace('_', '-')}", f"Version: {version}"]
    metadata += ["Summary: STAND-IN from the fabprov lab"]
    metadata += [f"Provides-Extra: {extra}" for extra in re.findall("extra == '(.+?)'", " ".join(requirements))]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    files[f"{info}/METADATA"] = "".join(f"{line}\n" for line in metadata).encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = "".join(record_line(path, content) for path, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    with zipfile.ZipFile(Path(folder, f"{name}-{version}-py3-none-any.whl"), "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)


if __name__ == "__main__":
    pack(*sys.argv[1:])
