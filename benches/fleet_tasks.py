"""One list of ordinary root tasks, spelt for each tool."""

import json
from dataclasses import dataclass


@dataclass
class Task:
    fabprov: str
    ansible: str
    pyinfra: str
    after: int | None = None


def package(name: str) -> Task:
    return Task(
        f"apt.packages = ['{name}']",
        f"apt: {{name: {name}, update_cache: true, cache_valid_time: 86400}}",
        f"apt.packages(packages=['{name}'], update=True, cache_time=86400)",
    )


def directory(path: str) -> Task:
    return Task(
        f"directory = {{ path = '{path}', mode = '0750' }}",
        f"file: {{path: {path}, state: directory, mode: '0750'}}",
        f"files.directory(path='{path}', mode='750')",
    )


def file(path: str, after: int) -> Task:
    text = json.dumps(f"# {path}\nworkers = 8\n")
    return Task(
        f"file = {{ path = '{path}', content = {text}, mode = '0644' }}",
        f"copy: {{dest: {path}, content: {text}, mode: '0644'}}",
        f"files.put(src=StringIO({text}), dest='{path}', mode='644')",
        after,
    )


def line(path: str, text: str) -> Task:
    return Task(
        f"line = {{ path = '{path}', line = '{text}' }}",
        f"lineinfile: {{path: {path}, line: {text}, create: true}}",
        f"files.line(path='{path}', line='{text}')",
    )


def link(path: str, target: str, after: int) -> Task:
    return Task(
        f"symlink = {{ path = '{path}', target = '{target}' }}",
        f"file: {{path: {path}, src: {target}, state: link}}",
        f"files.link(path='{path}', target='{target}')",
        after,
    )


def guarded(path: str) -> Task:
    return Task(
        f"command = {{ run = 'date >{path}', creates = '{path}' }}",
        f"shell: {{cmd: date >{path}, creates: {path}}}",
        f"host.get_fact(File, path='{path}') or server.shell(commands='date >{path}')",
    )


def tasks(twenties: int, second_package: str = "lab-hello") -> list[Task]:
    """Each twenty are 2 packages, 4 directories, 6 files, 4 lines, 3 links and a guarded command."""
    made: list[Task] = []
    for number in range(twenties):
        base, first = f"/opt/bench{number}", len(made)
        made += [package("git"), package(second_package)]
        made += [directory(f"{base}-{n}") for n in range(4)]
        made += [file(f"{base}-{n % 4}/file{n}", first + 2 + n % 4) for n in range(6)]
        made += [line(f"{base}-lines{n % 2}", f"setting{n}=on") for n in range(4)]
        made += [link(f"{base}-link{n}", f"{base}-{n}/file{n}", first + 6 + n) for n in range(3)]
        made.append(guarded(f"{base}-stamp"))
    return made


def for_fabprov(twenties: int, second_package: str) -> str:
    return "".join(
        f"[tasks.t{number}]\nbecome = true\n{task.fabprov}\n"
        + ("" if task.after is None else f"after = 't{task.after}'\n")
        for number, task in enumerate(tasks(twenties, second_package))
    )


def for_ansible() -> str:
    play = "- hosts: all\n  become: true\n  gather_facts: false\n  tasks:\n"
    return play + "".join(f"    - {task.ansible}\n" for task in tasks(1))


def for_pyinfra() -> str:
    imports = (
        "from io import StringIO\nfrom pyinfra import host\nfrom pyinfra.facts.files import File\n"
        "from pyinfra.operations import apt, files, server\n"
    )
    return imports + "".join(f"{task.pyinfra}\n" for task in tasks(1))
