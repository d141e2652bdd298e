"""Whatever the job runs, the files stay the same to the byte."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from scratch_jobs import snapshot, under, web_server, write_files

NAMES = ("out/a", "old/a", "find/a", "notes", "teed", "isolated", "native", "raw", "cut", "mode")
FILES = {**{f"project/{name}": "next week\n" for name in NAMES}, "beside/data": "precious", ".cache/hub/old": "old"}
WRITES = """
    import ctypes, os, subprocess, sys
    for line in [
        "rm -rf out ../beside", "echo old/a | xargs rm", "sed -i s/week/day/ notes", "echo x | tee teed new",
        "find find -delete", "mv old moved", "chmod 600 mode", "touch mode", "mkdir made", "ln -s notes link",
        "echo x > ../.cache/hub/old", "echo x > ../.cache/hub/features", "env -i /bin/sh -c 'echo x >> notes'",
        'echo x > "$SHARED"', 'echo x > "$SHARED.new"',
    ]:
        assert os.system(line) == 0, line
    subprocess.run([sys.executable, "-IS", "-c", "open('isolated', 'w').write('x')"], env={}, check=True)
    libc = ctypes.CDLL(None)
    libc.write(libc.open(b"native", os.O_WRONLY), b"x", 1), libc.truncate(b"cut", 0), libc.unlink(b"notes")
    libc.write(libc.syscall(257 if os.uname().machine == "x86_64" else 56, -100, b"raw", os.O_WRONLY), b"x", 1)
    libc.fchmod(os.open("train.py", os.O_RDONLY), 0o600)
    print(open("raw").read(1), open(os.environ["SHARED"]).read(1))
"""


def test_nothing_changes_whatever_writes(place):
    write_files(place.home, FILES)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        write_files(Path(shared), {"model.pt": "weights"})
        if place.user:
            subprocess.run(["chown", "-R", "54321:54321", shared], check=True)
        before = snapshot(shared)
        run = place.simulate(WRITES, SHARED=f"{shared}/model.pt")
        assert run.lines[-1] == "x x" and not run.changed and snapshot(shared) == before, run
        assert any("thrown away" in note for note in run.json["notes"])

        run = place.simulate(WRITES, "--allow-writes", SHARED=f"{shared}/model.pt")
        assert {"project/raw", "project/out", ".cache/hub/features"} <= run.changed and snapshot(shared) != before, run


@under("overlay-as-another", "ptrace-as-another")
def test_folder_with_a_shared_group(place):
    write_files(place.home, {"project/best.pt": "old", "lab/best.pt": "old"})
    place.project.chmod(0o2775)
    place.user[3], place.guard = "--groups=54322", "ptrace"  # the overlay steps aside
    run = place.simulate("print([open(path, 'a').write('new') for path in ('best.pt', '../lab/best.pt')])", group=54322)
    assert run.lines == ["[3, 3]"] and not run.changed, run


@under()
def test_only_downloads_and_our_cache_are_kept(place):
    script = """
        import os, pathlib, urllib.request
        os.makedirs("../.cache/new")
        for name in ("../.cache/new/model", "../.cache/hub/old", "tuned"):
            urllib.request.urlretrieve(os.environ["URL"], name)
        for name in ("../.cache/new/checkpoint", "../.cache/whyoom/kernel", "tuned"):
            pathlib.Path(name).write_text("made up")
    """
    write_files(place.home, FILES)
    with web_server() as server:
        run = place.simulate(script, URL=server.url, no_proxy="*")
    assert {name for name in run.changed if (place.home / name).is_file()} == {".cache/new/model"}, run
    assert (place.home / ".cache/new/model").read_text() == "weights" and (place.home / ".cache/whyoom/kernel").exists()


@under()
def test_bytecode_of_libraries_is_kept(place):
    write_files(place.home, {"site-packages/library.py": "", "project/helper.py": ""})
    run = place.simulate("import helper, library", PYTHONPATH=place.home / "site-packages", PYTHONDONTWRITEBYTECODE="")
    assert [Path(name).name.split(".")[0] for name in run.changed if name.endswith(".pyc")] == ["library"]


@under()
@pytest.mark.parametrize("name", ["a:b", "a b"])
def test_odd_temporary_folder(place, name):
    (temp := place.home / "temp" / name).mkdir()
    run = place.simulate("import os; os.system('nvidia-smi -L; grep -c whyoom-cuda /proc/self/maps')", TMPDIR=temp)
    assert "T4" in run.lines[0] and int(run.lines[1]) and not run.stderr and not os.listdir(temp), run


# Runs a command where these calls fail, as `unshare` does under Docker's default profile.
WITHOUT = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0)]
for number in sys.argv[1].split():
    steps += [(0x15, 0, 1, int(number)), (6, 0, 0, 0x50001)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in (*steps, (6, 0, 0, 0x7FFF0000))))
libc = ctypes.CDLL(None)
assert not libc.prctl(38, 1, 0, 0, 0)
assert not libc.prctl(22, 2, struct.pack("HP", len(steps) + 1, ctypes.addressof(code)))
os.execv(sys.argv[2], sys.argv[2:])
"""
UNSHARE, PTRACE = (272, 101) if os.uname().machine == "x86_64" else (97, 117)


@under("overlay")
def test_where_a_guard_cannot_hold(place):
    script, command = "open('made', 'w'); print('began')", place.command
    place.command, place.guard = [sys.executable, "-c", WITHOUT, str(UNSHARE), *command], "ptrace"
    run = place.simulate(script)
    assert run.lines == ["began"] and not run.changed, run

    place.command[3], place.guard = f"{UNSHARE} {PTRACE}", ""
    run = place.simulate(script)
    assert run.status == 2 and not run.stdout and not run.changed and "--allow-writes" in run.stderr, run
    assert "project/made" in place.simulate(script, "--allow-writes").changed


@under()
@pytest.mark.parametrize("allow_writes", [False, True])
def test_patched_files_are_seen_by_every_program(place, allow_writes):
    write_files(place.home, {"project/run.sh": "echo old", "copy": "echo new"})
    code = f"""
from whyoom.cli.workflows import options, simulate
given = options.Options(gpu="t4", allow_writes={allow_writes})
simulate.once(["bash", "run.sh"], given, patched=[("{place.project}/run.sh", "{place.home}/copy")])
"""
    env = os.environ | {name: str(value) for name, value in place.env.items()}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=place.project, env=env) == b"new\n"
    assert (place.project / "run.sh").read_text() == "echo old"
