"""Lays out one run of one job: a fresh folder to work in, and a shell script with the exact command."""

import hashlib
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import environments
from catalog import HERE

LOOPBACK_ONLY = HERE.parents[1] / "scripts/loopback_only"
SETTINGS = {
    "OMP_NUM_THREADS": "1",  # idle threads spin, which would count as processor time
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTHONUNBUFFERED": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_MODE": "disabled",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}


def isolated(job, **settings):
    """The start of a command that runs in the job's environment, with no network and an empty home folder."""
    path = f"{environments.python(job.environment).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
    settings = SETTINGS | {"PATH": path} | settings
    return [str(LOOPBACK_ONLY), "env", "-u", "PYTHONPATH", *(f"{key}={value}" for key, value in settings.items())]


def data(job):
    """The folder with what the job's file writes, made once for each version of the file's code."""
    sources = [job.path, HERE / "made_up.py"]
    code = [line for path in sources for line in path.read_text().split("# ///\n")[-1].splitlines()]
    folder = environments.CACHE / "data" / f"{job.name}-{hashlib.sha256(repr(code).encode()).hexdigest()[:12]}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            made = Path(scratch, "made")
            made.mkdir()
            command = [*isolated(job, PYTHONPATH=HERE), "python", job.path]
            done = subprocess.run(command, cwd=made, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            if done.returncode:
                raise SystemExit(f"{done.stdout}\nThe data of {job.name} could not be made.")
            if not folder.exists():  # another run may have been quicker
                made.rename(folder)
    return folder


def words(job, mode, folder, options):
    own = shlex.split(job.command)
    if mode == "cpu":
        return own + shlex.split(job.small)
    verb = {"simulate": ["simulate"], "fix": ["fix"], "reference": ["simulate", "--full"]}[mode]
    if mode == "reference":
        own += shlex.split(job.short)
    report = ["--json", str(folder / "report.json"), "--force"]
    return ["python", "-m", "whyoom", *verb, "--gpu", job.gpu, *shlex.split(job.options), *report, *options, *own]


def lay_out(job, mode, checkout, folder, options):
    """Returns the script that runs the job."""
    environments.prepare(job.environment, checkout)
    paths = [HERE / "probe"]
    if mode != "cpu":
        environments.build_driver(checkout)
        paths.append(checkout / "src")
    work = folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    (folder / "report.json").unlink(missing_ok=True)
    if job.prepare:
        shutil.copytree(data(job), work)
    else:
        work.mkdir(parents=True)
    shutil.copy(job.path, work)
    shutil.copy(HERE / "made_up.py", work)
    settings = {"FIELD_PATH": ":".join(map(str, paths)), "FIELD_FIRST_STEP": job.first_step}
    if mode == "cpu":
        settings["CUDA_VISIBLE_DEVICES"] = ""
    start, command = shlex.join(isolated(job, **settings)), shlex.join(words(job, mode, folder, options))
    script = folder / "run.sh"
    script.write_text(f'#!/bin/sh\ncd {shlex.quote(str(work))} || exit\nexec {start} \\\n    {command} "$@"\n')
    script.chmod(0o755)
    return script
