"""Spares Python from compiling the sources that were compiled when the image was built.

Making a venv compiles pip three times over, which takes two minutes under emulation.
Bytecode is looked up by a hash of its source, so the result is the same as compiling.
"""

import _imp
import marshal
import sys
import zipimport
from _frozen_importlib_external import SourceLoader


def bytecode_path(source):
    return f"/usr/lib/lab/bytecode/{_imp.source_hash(0, source).hex()}"


def precompiled(source, path, optimize=-1):
    if not isinstance(source, bytes) or not isinstance(path, str) or optimize > 0 or sys.flags.optimize:
        return None
    try:
        with open(bytecode_path(source), "rb") as file:
            code = marshal.loads(file.read())
    except OSError:
        return None
    _imp._fix_co_filename(code, path)
    return code


def source_to_code(loader, source, path, *, _optimize=-1, fallback=SourceLoader.source_to_code):
    return precompiled(source, path, _optimize) or fallback(loader, source, path, _optimize=_optimize)


def compile_zipped(path, source, fallback=zipimport._compile_source):
    return precompiled(source, path) or fallback(path, source)


SourceLoader.source_to_code = source_to_code
zipimport._compile_source = compile_zipped
