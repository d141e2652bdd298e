"""Jobs that need no torch, each simulated in a home of its own."""

import contextlib
import http.server
import json
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from support import WHYOOM, whyoom, write

_SHOW_GUARD = """import json, os
print("guard", json.load(open(json.loads(os.environ["WHYOOM_RUN"])["folder"] + "/guard-plan"))[0])"""


def under(*guards):
    """For a test that need not run as another user too."""
    return pytest.mark.parametrize("place", guards or ["overlay", "ptrace"], indirect=True)


class Place:
    def __init__(self, home, guard):
        self.home, self.project, self.guard = home, home / "project", guard
        self.python, self.command, self.user = sys.executable, WHYOOM, []
        self.env = {"WHYOOM_GUARD": guard, "HOME": home, "XDG_CACHE_HOME": home / ".cache", "TMPDIR": home / "temp"}
        for folder in ("project", "temp", ".cache/whyoom"):
            (home / folder).mkdir(parents=True)

    def simulate(self, script, *options, args=(), group=54321, **variables):
        """The run has `lines`, which the script printed, and `changed`, the files in the home that differ."""
        write(self.project / "train.py", f"{textwrap.dedent(script)}\n{_SHOW_GUARD}")
        if self.user:
            subprocess.run(["chown", "-R", f"54321:{group}", self.home], check=True)
        before, report = self._files(), self.home / "temp/report.json"
        job = ["simulate", "--gpu", "t4", "--json", report, "-f", *options, "env", self.python, "train.py", *args]
        run = whyoom(*job, cwd=self.project, env=self.env | variables, command=[*self.user, *self.command])
        printed, began, guard = run.stdout.partition("guard ")
        if began and not guard.startswith(self.guard):
            assert not os.environ.get("CI"), run
            pytest.skip(f"this system does not allow {self.guard}")
        after, run.lines = self._files(), printed.splitlines()
        run.json = json.loads(report.read_text()) if report.exists() else None
        run.changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
        assert [path.name for path in (self.home / "temp").glob("whyoom-*")] == []
        return run

    def _files(self):
        return {
            name: facts for name, facts in snapshot(self.home).items() if not name.startswith(("temp", ".cache/whyoom"))
        }


@contextlib.contextmanager
def web_server():
    """Serves one file under every name, as the Hub does. `requests` has the method and the path of each."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for name, value in {"ETag": '"abc"', "X-Repo-Commit": "1" * 40, "Content-Length": "7"}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

        def log_request(self, *_):
            server.requests.append((self.command, self.path))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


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


def run_really(code, folder, python=sys.executable):
    done = subprocess.run(
        [python, "-c", textwrap.dedent(code)], cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def assert_like_real(place, code, files=None, prepare=None):
    """The code prints under the guard what it prints without, and changes nothing."""
    (real := place.home / "real").mkdir()
    for folder in (real, place.project):
        write_files(folder, {"train.py": ""} | (files or {}))
        if prepare:
            run_really(prepare, folder)
    expected, run = run_really(code, real, place.python), place.simulate(code, "--full")
    assert expected and run.lines == expected, run.stderr
    assert not run.changed
