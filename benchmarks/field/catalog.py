"""The jobs: each file in jobs/ describes itself in a block of TOML between `# /// field` and `# ///`."""

import re
from dataclasses import dataclass
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Job:
    path: Path
    command: str
    gpu: str
    verdict: str
    need: list[float]  # the least and the most, in GiB
    late: str = ""  # the later phase in which alone it overflows
    options: str = ""  # for whyoom
    short: str | None = None  # added to the command: few steps, and the same peak
    small: str | None = None  # added to the command: a size that the CPU can run
    prepare: bool = False  # the file is not the job, but writes its data
    environment: str = "general"
    first_step: str = "optimizer"  # or the class of the module whose first call is the step

    @property
    def name(self):
        return self.path.stem


def read(path):
    block = re.search(r"^# /// field\n(.*?)^# ///$", path.read_text(), re.MULTILINE | re.DOTALL)[1]
    return Job(path, **tomllib.loads(re.sub(r"^# ?", "", block, flags=re.MULTILINE)))


def jobs():
    return {path.stem: read(path) for path in sorted(HERE.glob("jobs/*.py"))}
