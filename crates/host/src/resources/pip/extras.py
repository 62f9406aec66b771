"""For each argument NAME[EXTRA,...], prints what those extras need and this environment lacks."""

import json
import sys
from importlib import metadata
from typing import Iterator, Set, Tuple

# pip's own copy is the only one that is sure to be there.
from pip._vendor.packaging.requirements import Requirement
from pip._vendor.packaging.utils import canonicalize_name


def unmet(name: str, extra: str, seen: Set[Tuple[str, str]]) -> Iterator[str]:
    if (name, extra) in seen:
        return
    seen.add((name, extra))
    for needed in map(Requirement, metadata.requires(name) or []):
        marker = needed.marker
        if not marker or not marker.evaluate({"extra": extra}) or marker.evaluate({"extra": ""}):
            continue
        try:
            is_met = needed.specifier.contains(metadata.version(needed.name), prereleases=True)
        except metadata.PackageNotFoundError:
            is_met = False
        if not is_met:
            yield f"{needed.name}{needed.specifier}"
            continue
        for inner in needed.extras:
            yield from unmet(needed.name, inner, seen)


lacking, unknown = {}, []
for asked in map(Requirement, sys.argv[1:]):
    spellings = metadata.metadata(asked.name).get_all("Provides-Extra") or []
    declared = {canonicalize_name(spelling): spelling for spelling in spellings}
    missing: Set[str] = set()
    for extra in sorted(map(canonicalize_name, asked.extras)):
        if extra in declared:
            missing.update(unmet(asked.name, declared[extra], set()))
        else:
            unknown.append(f"{asked.name}[{extra}]")
    if missing:
        lacking[asked.name] = sorted(missing)
print("\n" + json.dumps({"lacking": lacking, "unknown": unknown}))
