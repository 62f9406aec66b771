"""precompile.py WHEEL...: stores the bytecode of the wheels' sources where sitecustomize.py finds it."""

import marshal
import sys
import zipfile
from pathlib import Path

from sitecustomize import bytecode_path

for wheel in map(zipfile.ZipFile, sys.argv[1:]):
    for name in wheel.namelist():
        if name.endswith(".py"):
            source = wheel.read(name)
            stored = Path(bytecode_path(source))
            stored.parent.mkdir(exist_ok=True)
            stored.write_bytes(marshal.dumps(compile(source, name, "exec", dont_inherit=True)))
