"""Cached environments, outside the repository: one holds torch, and each of the others is a thin layer over it.

No checkout is installed in them. A run names its own in FIELD_PATH, so several can share them at once.
"""

import contextlib
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import tomllib

CACHE = Path(os.environ.get("WHYOOM_FIELD_CACHE") or Path.home() / ".cache/whyoom-field")
TORCH = ["torch==2.14.1", "torchvision==0.29.1"]
# The right answers were worked out for these versions.
LAYERS = {
    "general": """
        accelerate==1.16.0 ale-py==0.12.1 datasets==5.2.0 diffusers==0.44.0 lightning==2.6.6 monai==1.6.2
        opencv-python-headless peft==0.22.0 pytorch-ignite==0.5.5 rl-zoo3==2.9.2 rsl-rl-lib==6.1.0 sb3-contrib==2.9.2
        seaborn sentence-transformers==6.3.0 spconv-cu126==2.3.8 stable-baselines3==2.9.2 tensorboard
        tianshou==2.1.0 timm==1.0.32 torch-geometric==2.8.1 torchrl==0.15.0 transformers==5.27.1 trl==1.21.0
    """,
    "lerobot": "lerobot==0.4.4",
    "ultralytics": "ultralytics-opencv-headless==8.4.190",
    "transformers4": "accelerate==1.10.1 datasets==4.1.1 transformers==4.56.2",
}
# Folders named in FIELD_PATH join as an editable install does, with their own .pth files.
JOIN = 'import os, site; list(map(site.addsitedir, filter(None, os.environ.get("FIELD_PATH", "").split(":"))))'


def python(name):
    return CACHE / name / "bin/python"


def site_packages(name):
    return next((CACHE / name).glob("lib/python*/site-packages"))


@contextlib.contextmanager
def lock():
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def install(name, requirements):
    """Adds the requirements that this environment has not been given yet."""
    record = CACHE / name / "installed.txt"

    def missing():
        return not set(requirements) <= set(record.read_text().splitlines() if record.exists() else ())

    if not missing():
        return
    with lock():
        if not missing():
            return
        print(f"Installing into {CACHE / name}: {' '.join(requirements)}", file=sys.stderr, flush=True)
        if name == "torch":
            if not python(name).exists():
                subprocess.run([sys.executable, "-m", "venv", CACHE / name], check=True)
            command = [python(name), "-m", "pip", "install", "-q"]
        else:
            if not python(name).exists():
                subprocess.run([python("torch"), "-m", "venv", "--without-pip", CACHE / name], check=True)
            (site_packages(name) / "field.pth").write_text(f"{site_packages('torch')}\n{JOIN}\n")
            shared = CACHE / "shared.txt"
            shared.write_text("torch\ntorchvision\ntriton\n")
            # Compiled now, so that no run is charged for it.
            command = [python("torch"), "-m", "uv", "pip", "install", "-q", "--compile-bytecode"]
            command += ["--python", python(name), "--excludes", shared]
        subprocess.run([*command, *requirements], check=True, cwd=CACHE)
        with record.open("a") as file:
            file.writelines(f"{requirement}\n" for requirement in requirements)


def project(checkout):
    return tomllib.loads((checkout / "pyproject.toml").read_text())


def prepare(name, checkout):
    """Makes this environment ready for the checkout's whyoom, and returns its Python."""
    install("torch", [*TORCH, "uv"])
    install(name, LAYERS[name].split() + project(checkout)["project"]["dependencies"])
    return python(name)


def build_driver(checkout):
    """A fresh worktree has no compiled driver, and an old one may have a stale one."""
    sources = list(checkout.glob("src/**/native/*"))
    built = [library for folder in {path.parents[1] for path in sources} for library in folder.glob("*.so")]
    if last_change(built) < last_change(sources):
        install("build", project(checkout)["build-system"]["requires"])
        subprocess.run([python("build"), "hatch_build.py"], cwd=checkout, check=True)


def last_change(paths):
    return max((path.stat().st_mtime for path in paths), default=0)
