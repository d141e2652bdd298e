"""Prints what seeded, random calls on files give. Each seed works in a folder of its own, made by `prepare`."""

import os
import random
import shutil
from pathlib import Path

NAMES = ["a", "b", "d", "e", "link"]


def prepare(seeds):
    for seed in range(seeds):
        os.makedirs(f"{seed}/d/e")
        os.mkdir(f"{seed}/e")
        for name in ("a", "b", "d/a", "d/e/b"):
            Path(f"{seed}/{name}").write_text(name)
        os.symlink("d", f"{seed}/link")
        os.symlink("e/b", f"{seed}/d/link")


def write(path, mode):
    with open(path, mode) as file:
        return file.write(mode)


def through_descriptor(folder, call):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return call(descriptor)
    finally:
        os.close(descriptor)


def from_inside(folder):
    start = os.getcwd()
    os.chdir(folder)
    try:
        return os.path.relpath(os.getcwd(), start), sorted(os.listdir()), write("a", "a"), sorted(os.listdir(".."))
    finally:
        os.chdir(start)


def view(folder="."):
    def describe(entry):
        if entry.is_symlink():
            return os.readlink(entry), os.path.exists(entry)
        return view(entry.path) if entry.is_dir() else (Path(entry).absolute().read_text(), entry.stat().st_mode)

    return sorted((entry.name, describe(entry)) for entry in os.scandir(folder))


CALLS = {
    "write": lambda p, q: write(p, "w"),
    "append": lambda p, q: write(p, "a"),
    "update": lambda p, q: write(os.fsencode(p), "r+"),
    "create": lambda p, q: write(p, "x"),
    "read": lambda p, q: Path(p).read_text(),
    "truncate": lambda p, q: os.truncate(p, 1),
    "chmod": lambda p, q: os.path.isfile(p) and Path(p).chmod(0o640),
    "touch": lambda p, q: Path(p).touch(),
    "mkdir": lambda p, q: os.mkdir(p),
    "makedirs": lambda p, q: os.makedirs(p, exist_ok=True),
    "unlink": lambda p, q: Path(p).unlink(),
    "rmdir": lambda p, q: os.rmdir(p),
    "rmtree": lambda p, q: p == os.path.relpath(os.path.realpath(p)) and shutil.rmtree(p),
    "rename": lambda p, q: os.rename(p, q),
    "replace": lambda p, q: Path(p).replace(q) and None,
    "rename at top": lambda p, q: os.rename(p.split("/")[0], q.split("/")[0]),
    "copy": lambda p, q: shutil.copy2(p, q),
    "symlink": lambda p, q: os.symlink(q, p),
    "list": lambda p, q: sorted(os.listdir(os.fsencode(p))),
    "status": lambda p, q: [[os.path.lexists(each), os.path.isfile(each)] for each in map(os.path.abspath, (p, q))],
    "access": lambda p, q: os.access(p, os.R_OK),
    "unlink at": lambda p, q: through_descriptor(p, lambda fd: os.unlink("a", dir_fd=fd)),
    "list at": lambda p, q: through_descriptor(p, lambda fd: sorted(os.listdir(fd))),
    "chdir": lambda p, q: from_inside(p),
}
ABSOLUTE = ("read", "write", "status", "unlink", "rename")  # such paths take a shorter way through the guard


def play(seeds):
    for seed in range(seeds):
        chance = random.Random(seed)
        os.chdir(str(seed))
        for _ in range(60):
            name = chance.choice(list(CALLS))
            paths = ["/".join(chance.choices(NAMES, k=chance.choice([1, 1, 1, 2, 2, 3]))) for _ in range(2)]
            paths = [os.path.abspath(path) for path in paths] if seed % 2 and name in ABSOLUTE else paths
            try:
                result = CALLS[name](*paths)
            except OSError as failure:
                result = type(failure).__name__
            print(seed, name, result, view())
        os.chdir("..")
