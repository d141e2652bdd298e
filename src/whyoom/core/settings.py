"""What the launcher tells each of the job's processes, through one environment variable.

Every process imports this at start-up, so it does without `dataclasses` and the events, which are slow to load.
"""

import contextlib
import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from whyoom.core.capture.events import Card

VARIABLE = "WHYOOM_RUN"
STAGE = "WHYOOM_STAGE"  # see `stages`
NO_STAGE_YET = "none"
_RUNTIME = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "runtime")
BOOT_FOLDER = os.path.join(_RUNTIME, "boot")
EVERYTHING = "*"  # among the places that are spared
SPARED_WORK = 1_200_000  # requests that a run may make to do without some leaps
FLUSH_SECONDS = 0.1  # how long an event may wait in a process's memory
DRIVER = os.path.join(_RUNTIME, "device", "libwhyoom-cuda.so")
NAMES = os.path.join(os.path.dirname(_RUNTIME), "launch", "guard", "native", "libwhyoom-names.so")


class Settings(NamedTuple):
    mode: Literal["simulate", "record"]
    capture: str  # path of the file that every process appends to
    clock: int  # the capture header's
    folder: str  # this run's own temporary folder, which all its processes share
    cards: Sequence["Card"]
    uuids: Sequence[str] = ()  # of the cards, when recording, if torch gives them
    changes: Sequence[tuple[str, str | None]] = ()  # the fields of each `Change`
    # The rest is for simulating.
    builds: str = ""  # the folder of the CUDA builds that stand in for CPU ones
    world: int = 0  # the ranks that one stands for
    context: int = 0  # bytes outside the allocator, for each process on each card that it touches
    context_uncertainty: int = 0  # 0 when the user gave the figure
    cudnn_workspace: bool = True
    raise_oom: bool = False
    allow_writes: bool = False
    allow: Sequence[str] = ()  # see `targets`
    alias: str = ""  # a link to the folder, if its own path cannot stand in a search path
    full: bool = False
    patched: Sequence[tuple[str, str]] = ()  # real files, each with the copy that the job sees in its place
    exported: Sequence[tuple[str, str]] = ()  # further variables for the job
    spared: Sequence[str] = ()  # loops and branches that are left alone, since the job failed after a change to them
    looping: Sequence[str] = ()  # libraries' files that are known to hold a long loop
    checks_slices: bool = False  # from the start, and not only once the job has failed
    accumulates: Sequence[
        int
    ] = ()  # rows in a batch and batches in a step, if the run is only to follow the first step

    @property
    def stop_file(self) -> str:
        """Exists once the job is being ended early. A process asks for that by creating it."""
        return os.path.join(self.folder, "stop")

    @property
    def request_file(self) -> str:
        """Has a `builds.Request` on each line, from the processes that lack a CUDA build."""
        return os.path.join(self.folder, "wanted")

    @property
    def interventions_file(self) -> str:
        """Has on each line what whyoom did to the job: its kind, its place, and the work that it saved."""
        return os.path.join(self.folder, "interventions")

    @property
    def first_process_link(self) -> str:
        """Its target is the pid of the process that the job began as."""
        return os.path.join(self.folder, "first")

    def stage_file(self, step: Literal["began", "stop", "leave"], stage: int) -> str:
        """A stage asks to be ended by creating "stop". The launcher answers with "leave"."""
        return os.path.join(self.folder, f"{step}-stage-{stage}")

    @property
    def membership_file(self) -> str:
        """Each process that joins maps this, which lasts through a fork and not through an exec, as joining does."""
        return os.path.join(self.folder, "member")

    @property
    def driver_folder(self) -> str:
        """Has the stand-in driver under the names of NVIDIA's."""
        return os.path.join(self.alias or self.folder, "lib")

    def guard_file(self, name: str) -> str:
        """One of those by which the guard and the job's processes inform each other."""
        return os.path.join(self.folder, f"guard-{name}")

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What must be added to this environment for a process to join the run."""
        needed = {
            VARIABLE: self.to_json(),
            "WHYOOM_BOOT": BOOT_FOLDER,  # for whyoom.pth
            "PYTHONPATH": _leading(BOOT_FOLDER, environment.get("PYTHONPATH")),
        }
        if self.mode == "simulate":
            preloaded = _leading(f"{self.driver_folder}/{os.path.basename(NAMES)}", environment.get("LD_PRELOAD"))
            needed |= {
                "LD_PRELOAD": _leading(os.path.join(self.driver_folder, "libcuda.so.1"), preloaded),
                "WHYOOM_MARKS": self.guard_file("marks"),
                "WHYOOM_NAMES": self.guard_file("names"),
                "LD_LIBRARY_PATH": _leading(self.driver_folder, environment.get("LD_LIBRARY_PATH")),
                "USE_PYTORCH_KERNEL_CACHE": "0",  # the user's, of kernels that torch compiles as it runs
                "TORCH_DISABLE_NATIVE_JIT": "1",  # faster forms of a few operators, which are slow to compile
                "USE_HUB_KERNELS": environment.get("USE_HUB_KERNELS", "NO"),  # transformers would download them
                # Values are computed in short bursts, between which idle threads would spin.
                "OMP_WAIT_POLICY": environment.get("OMP_WAIT_POLICY", "PASSIVE"),
            }
        return needed

    def to_json(self) -> str:
        cards = self.cards.rows if isinstance(self.cards, _LazyCards) else [vars(card) for card in self.cards]
        return json.dumps(self._asdict() | {"cards": cards})

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        fields = json.loads(text)
        return cls(**fields | {"cards": _LazyCards(fields["cards"])})


def cache_path() -> str:
    """whyoom's own folder, which lasts from run to run."""
    return os.path.abspath(os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "whyoom"))


def cache_folder() -> str | None:
    """The same, made if need be. None if it cannot be written."""
    folder = cache_path()
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def _leading(entry: str, path: str | None) -> str:
    """A search path with this entry first, and only there."""
    return os.pathsep.join([entry, *(other for other in (path.split(os.pathsep) if path else []) if other != entry)])


class _LazyCards(Sequence["Card"]):
    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.rows = rows

    @functools.cached_property
    def _cards(self) -> list["Card"]:
        from whyoom.core.capture.events import Card

        rows: list[dict[str, Any]] = [row | {"capability": tuple(row["capability"])} for row in self.rows]
        return [Card(**row) for row in rows]

    def __getitem__(self, index: Any) -> Any:
        return self._cards[index]

    def __len__(self) -> int:
        return len(self.rows)
