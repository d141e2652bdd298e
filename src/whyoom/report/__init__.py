"""The answer, as typed data that the JSON mirrors. Sizes are in bytes, and None stands for what is not known."""

from dataclasses import dataclass, field
from typing import Literal

from whyoom.core import display
from whyoom.core.changes import Change
from whyoom.report.charts import Charts
from whyoom.report.comparison import Comparison, Difference
from whyoom.report.fit import Fit, Knob
from whyoom.report.fix import Fix
from whyoom.report.host import Host
from whyoom.report.kernels import Kernel
from whyoom.report.time import OnCard, Time

Verdict = Literal["fits", "tight", "oom", "unknown"]
Basis = Literal["measured", "modelled", "assumed"]
Role = Literal["weights", "gradients", "optimizer", "activations", "batch", "resident", "temporaries", "workspace"]
Ending = Literal["finished", "stopped", "crashed", "timed-out", "interrupted", "cut-short"]


@dataclass(frozen=True, kw_only=True)
class ByRole:
    """What the tensors at the peak are for. The parts sum to `peak_allocated`."""

    weights: int = 0
    gradients: int = 0
    optimizer: int = 0
    activations: int = 0
    batch: int = 0
    resident: int = 0
    temporaries: int = 0
    workspace: int = 0


@dataclass(frozen=True, kw_only=True)
class Tensors:
    """Tensors that are live at the peak and alike in all of these fields."""

    bytes: int
    count: int
    role: Role
    pid: int
    phase: str | None = None  # in which they were made
    where: str | None = None  # "file:line" in the user's own code
    function: str | None = None
    source: str | None = None  # the text of that line
    library: str | None = None  # "package/file.py:line" of the library code that the line called
    module: str | None = None
    module_type: str | None = None
    parameter: str | None = None  # for weights, gradients and optimizer state
    op: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    optional: bool = False  # a workspace that its library does without when memory is short


@dataclass(frozen=True, kw_only=True)
class Holder:
    """Tensors of one role and shape from one line, whichever modules and operators made them."""

    bytes: int
    count: int
    each: int
    role: Role
    where: str | None = None
    source: str | None = None
    makers: tuple[str, ...] = ()  # layers, operators or parameters; the largest first
    shape: tuple[int, ...] | None = None
    dtype: str | None = None


@dataclass(frozen=True, kw_only=True)
class Share:
    """One part of the card's memory at the peak."""

    label: str
    bytes: int
    fraction: float  # of the largest part
    remark: str | None = None


@dataclass(frozen=True, kw_only=True)
class Process:
    pid: int
    command: str | None = None
    peak_allocated: int | None = None
    peak_reserved: int | None = None
    outside: int | None = None  # the most that it holds outside the allocator: its context, mainly


@dataclass(frozen=True, kw_only=True)
class Device:
    index: int
    name: str | None = None
    capacity: int | None = None
    verdict: Verdict = "unknown"
    needed: int | None = None  # the capacity from which on the job always fits
    uncertainty: int | None = None  # of the estimates, plus the doubts' bounds
    peak_allocated: int | None = None
    peak_reserved: int | None = None
    peak_total: int | None = None  # what nvidia-smi would show
    final_allocated: int | None = None  # when a snapshot was taken
    final_reserved: int | None = None
    processes: tuple[Process, ...] = ()
    by_role: ByRole | None = None
    peak_when: str | None = None  # "in the first PPO update, in backward"
    batch_size: int | None = None  # where four fifths of the activations share an input's first dimension
    bytes_per_sample: int | None = None
    shares: tuple[Share, ...] = ()
    holders: tuple[Holder, ...] = ()  # the few largest
    live_at_peak: tuple[Tensors, ...] = ()  # every byte of `peak_allocated`, the largest first


@dataclass(frozen=True, kw_only=True)
class Oom:
    """The first request that fails, and the card at that moment."""

    device: int | Literal["host"] | None = None
    requested: int | None = None
    allocated: int | None = None
    reserved: int | None = None
    free: int | None = None
    capacity: int | None = None
    process: int | None = None  # held by the failing process, inside and outside the allocator
    others: int | None = None  # held by all other processes
    where: str | None = None
    source: str | None = None  # the text of that line
    phase: str | None = None
    step: int | None = None  # the optimizer step under way, counted from 1; in a forecast, the loop's
    forecast: bool = False  # it lies beyond what was run
    when: str | None = None  # "in the first PPO update, in backward"


@dataclass(frozen=True, kw_only=True)
class Advice:
    text: str
    changes_results: bool
    verified_peak: int | None = None
    code: str | None = None  # lines to paste
    change: Change | None = None  # the same, as --set takes it
    verified_verdict: Verdict | None = None
    results_checked: bool = True  # False when they should stay the same, but nothing has shown that for this job
    in_distribution: bool = False  # they are the same but for other random draws


@dataclass(frozen=True, kw_only=True)
class Growth:
    """Memory that rises with every step of a loop."""

    variable: str | None = None  # the script's own, which holds it
    bytes_per_step: int | None = None
    levels_off: bool | None = None
    full_at_step: int | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    cause: str
    bytes: int | None = None
    device: int | Literal["host"] | None = None
    where: str | None = None
    summary: str
    advice: tuple[Advice, ...] = ()
    basis: Basis = "modelled"
    holders: tuple[Holder, ...] = ()
    cannot_help: tuple[str, ...] = ()  # common remedies that do nothing here
    growth: Growth | None = None


@dataclass(frozen=True, kw_only=True)
class Doubt:
    """Something that was not seen. With a bound it widens `tight`; without one it rules out "fits"."""

    kind: str
    where: str | None = None
    text: str
    bound: int | None = None  # the most bytes that it can add
    next: str  # what settles it


@dataclass(frozen=True, kw_only=True)
class Refused:
    """Something that a simulated job tried to reach, and was kept from."""

    target: str  # as `--allow` takes it
    where: str | None  # the user's "file:line", or else the program


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """`str(report)` is the terminal report."""

    schema: int = 1
    source: Literal["simulate", "record", "snapshot", "log", "scan"] | None = None
    engine: str | None = None  # of a simulation: "driver", or "portable" from earlier releases
    torch: str | None = None  # its version
    verdict: Verdict
    reason: str | None = None  # why the verdict is "unknown" or "tight"
    doubts: tuple[Doubt, ...] = ()  # those without a bound first
    ending: Ending | None = None  # of the run; "stopped" is by whyoom, having seen enough
    budget: int | None = None
    devices: tuple[Device, ...] = ()
    host: Host = field(default_factory=Host)
    oom: Oom | None = None
    findings: tuple[Finding, ...] = ()  # the main cause first
    notes: tuple[str, ...] = ()
    refused: tuple[Refused, ...] = ()
    kernels: tuple[Kernel, ...] | None = None  # from `scan` only, the largest first
    fit: Fit | None = None  # from `fit` only
    fix: Fix | None = None  # from `fix` only
    changes: tuple[Difference, ...] | None = None  # from `compare` only, the largest first
    comparison: Comparison | None = None
    knobs: tuple[Knob, ...] = ()  # that the script reached
    fits_on: tuple[str, ...] | None = None  # known cards that it fits, judged from this run, the smallest first
    cards: tuple[OnCard, ...] = ()  # all known ones, in the same order
    time: Time | None = None  # of a simulation
    next_command: str | None = None
    charts: Charts | None = field(default=None, compare=False)  # only for a page, and not in the JSON

    @property
    def partial(self) -> bool:
        """Whether the run ended too soon, so that its figures are lower bounds."""
        return self.ending not in (None, "finished", "stopped")

    @property
    def over_budget(self) -> bool:
        return self.budget is not None and any((device.needed or 0) > self.budget for device in self.devices)

    @property
    def exit_status(self) -> int:
        """0 fits or tight; 1 does not fit, or passes the budget; 3 no verdict; 130 interrupted."""
        if self.verdict == "oom" or self.over_budget:
            return 1
        if self.fix and self.verdict == "tight" and self.fix.before.verdict == "oom":
            return 1  # the nearest that `fix` came
        if self.ending == "interrupted":
            return 130
        return 3 if self.verdict == "unknown" else 0

    def __repr__(self) -> str:
        return f"<Report verdict={self.verdict!r} causes={[finding.cause for finding in self.findings]}>"

    def __str__(self) -> str:
        return display.render("text", self)

    def _repr_html_(self) -> str:
        return display.render("html", self)
