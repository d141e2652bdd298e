"""Runs code in a process of its own, since the overlay cannot be taken out again."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from whyoom.runtime.process.write_guard import programs
from whyoom.runtime.process.write_guard.plan import SYSTEM, Plan


def snapshot(folder):
    """Everything about a folder's entries that a change would show in."""
    found = {}
    for path in sorted(Path(folder).rglob("*")):
        status = path.lstat()
        contents = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[str(path.relative_to(folder))] = (contents, status.st_mode, status.st_mtime_ns, status.st_nlink)
    return found


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run(code, cwd, scratch=None, **variables):
    """The code's output. With `scratch`, it and its Python children start with the Python overlay alone."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {name: str(value) for name, value in variables.items()}
    if scratch:
        startup = f"""
            from whyoom.runtime.process import write_guard as guard
            from whyoom.core import libraries
            libraries.install("uploads")
            guard.install({str(scratch)!r}, guard.Plan.load({str(scratch)!r}))
        """
        write_files(scratch, {"sitecustomize.py": textwrap.dedent(startup), "bin/.keep": ""})
        Plan("python", [str(cwd)], [*SYSTEM, str(scratch)], []).save(scratch)
        programs.provide(str(scratch))
        env["PATH"] = f"{scratch / 'bin'}{os.pathsep}{env['PATH']}"
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(scratch), env.get("PYTHONPATH")]))
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "sitecustomize" not in done.stderr, done.stderr
    return done.stdout


def assert_like_real(tmp_path, code, files=None, prepare=None):
    """The code prints with the overlay what it prints without, and changes nothing."""
    real, protected = tmp_path / "real", tmp_path / "protected"
    for folder in (real, protected):
        folder.mkdir()
        write_files(folder, files or {})
        if prepare:
            run(prepare, folder)
    before = snapshot(protected)
    expected = run(code, real)
    assert expected.strip()
    assert run(code, protected, tmp_path / "run").splitlines() == expected.splitlines()
    assert snapshot(protected) == before
