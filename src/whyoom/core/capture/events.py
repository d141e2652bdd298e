"""What a capture holds: a header, then events from each process.

A capture holds requests rather than placements, so it can be replayed on another card. `time` is in microseconds
since the header's `clock`, which all processes share. Blocks, sites and shapes are numbered per process.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict, get_args

FORMAT = "whyoom-capture"
VERSION = 2

Origin = Literal[
    "upload",  # copied from the host
    "factory",  # made from nothing: zeros, randn, empty_like
    "graph",  # result of an operator that autograd recorded
    "op",  # result of any other operator
    "backward",  # result of an operator that the autograd engine ran
    "scratch",  # lives only inside one operator
    "workspace",  # a library's lasting workspace, such as cuBLAS's
    "optional",  # a workspace that the library does without when memory is short, such as cuDNN's
]


@dataclass(frozen=True)
class Card:
    """One GPU as the run saw it."""

    id: str | None  # in the catalog, when it is there
    name: str
    capacity: int
    capability: tuple[int, int]
    sms: int
    threads_per_sm: int
    in_use: int = 0  # held by other programs
    spread: int = 0  # how much more capacity it has under some drivers


@dataclass(frozen=True)
class Header:
    source: Literal["simulate", "record"]
    argv: list[str]  # the script or `-m`, MODULE, then its arguments
    cwd: str
    cards: list[Card]
    clock: int  # time.monotonic_ns() at the start
    card_was_chosen: bool = True  # False when the default stood in, so the report names the cards that would fit
    ram: int | None = None  # host memory to judge against
    machine_ram: int | None = None
    options: list[str] = field(default_factory=list)  # whyoom's own flags, for the next command to repeat
    engine: str | None = None  # of a simulation: "driver", or "portable" from earlier releases
    torch: str | None = None  # its version


class Started(NamedTuple):
    """A process's first event."""

    time: int
    parent: int
    command: str


class Site(NamedTuple):
    """Who asked for memory. In backward, the line and the module are those of the matching forward operator."""

    time: int
    id: int
    op: str
    origin: Origin
    phase: str  # setup, rollout, update, backward, optimizer or evaluation
    file: str | None  # the innermost frame of the user's own code
    line: int | None
    function: str | None
    source: str | None  # the text of that line
    library: str | None  # "package/file.py:line" of the innermost frame, if that is neither the user's nor torch's
    module: str | None  # path from the outermost module: "extractor.image.0"; its class name for that one itself
    module_type: str | None


class Shape(NamedTuple):
    time: int
    id: int
    dims: list[int]
    dtype: str


class Alloc(NamedTuple):
    time: int
    block: int
    device: int  # index into the header's cards, whatever CUDA_VISIBLE_DEVICES says
    size: int  # unrounded
    stream: int
    site: int
    shape: int


class Free(NamedTuple):
    time: int
    block: int


class Refused(NamedTuple):
    """A request that raised an out-of-memory error in the script, which may have caught it."""

    time: int
    device: int
    size: int
    stream: int
    site: int
    shape: int


class Tag(NamedTuple):
    """A block turned out to be model state. This holds for the block's whole life."""

    time: int
    block: int
    role: Literal["weights", "gradients", "optimizer"]
    name: str | None  # the parameter's path: "extractor.image.0.weight"


class EmptyCache(NamedTuple):
    time: int


class PoolReleased(NamedTuple):
    """A private pool's owner is gone, so its cache can be given back. Such a pool is a stream below zero."""

    time: int
    stream: int


class Configure(NamedTuple):
    """The allocator's options from now on, in the syntax of PYTORCH_CUDA_ALLOC_CONF."""

    time: int
    options: str


class Fraction(NamedTuple):
    """`set_per_process_memory_fraction`."""

    time: int
    device: int
    fraction: float
    site: int


class Outside(NamedTuple):
    """From now on the process holds `size` bytes of this kind outside the allocator."""

    time: int
    device: int
    kind: str  # context, nccl, kernel-stack or other
    size: int
    uncertainty: int
    basis: Literal["measured", "modelled", "assumed"]
    site: int


class Phase(NamedTuple):
    """A phase begins or ends. Phases nest. Each backward pass and each optimizer step is one."""

    time: int
    name: str  # rollout, update, backward, optimizer or evaluation; forward for a call of an outermost module
    begins: bool
    owner: str | None  # the class that runs it: "PPO", "Adam"


class Note(NamedTuple):
    """Something for the report to say. In version 1, a `blind` note stood for a doubt without a bound."""

    time: int
    text: str
    blind: bool = False


class Doubt(NamedTuple):
    """Something that was not seen. With a bound it widens `tight`; without one it rules out "fits"."""

    time: int
    kind: str
    text: str
    where: str | None  # "file:line"
    bound: int | None  # the most bytes that it can add
    next: str | None  # what settles it


class Simulated(NamedTuple):
    """The process imported torch, and had the simulated cards on offer."""

    time: int
    engine: str | None = None
    torch: str | None = None  # its version


class BuiltFor(NamedTuple):
    """The cards that the process's torch has kernels for: 86 for compute capability 8.6."""

    time: int
    architectures: list[int]


class OptimizerMade(NamedTuple):
    """The process's first."""

    time: int


class Knob(NamedTuple):
    """The script reached a knob."""

    time: int
    knob: str
    value: int | None
    whole: int | None  # the most that it can use
    where: str | None


class Holder(NamedTuple):
    """A variable that holds many tensors, or a large autograd graph."""

    time: int
    name: str
    items: int
    capacity: int | None  # in items
    nodes: int  # of autograd
    blocks: list[int]  # some of those that it holds


class Callers(NamedTuple):
    """The user's lines that lead to a call of an outermost module. Such a call's phase has the id as its owner."""

    time: int
    id: str
    places: list[str]  # "file:line", the innermost first
    catcher: str | None  # "file:line" in a function, the user's or a library's, that handles out-of-memory errors


class Cut(TypedDict):
    """Whether a module could work in slices along one dimension."""

    dim: int
    rows: int
    checked: bool  # False while only what is evident was looked at
    objection: str | None


class Module(NamedTuple):
    """A module was called, on a larger input than before."""

    time: int
    path: str  # as in a site
    type: str
    name: str | None  # the script's: "model.policy.features_extractor"
    where: str | None  # "file:line" of a statement before which that name works
    input_bytes: int
    output_bytes: int
    trains: bool  # its output is part of a graph
    drops: bool  # it draws random numbers for its rows, as dropout does
    is_changed: bool  # by a remedy, or by a library that replaced its `forward`
    cuts: list[Cut]
    reaches_outside: bool = False  # a second pass might repeat a side effect that no remedy can undo
    has_state: bool = False  # the pass that it is part of changes buffers, or draws from Python's or NumPy's generator
    home: str = ""  # the Python module that defines its class


class Offer(NamedTuple):
    """An object of the script's has a method by which its library saves memory."""

    time: int
    name: str  # the script's: "pipe.vae"
    where: str  # as for a module
    method: str


class Switch(NamedTuple):
    """A parser gave the script a truth value or a device."""

    time: int
    flag: str
    value: str  # "True", "False", or such as "cuda:0"
    bare: bool  # the flag takes no value, and being there turns it over


class Accumulated(NamedTuple):
    """What the first optimizer step showed, in a run that was made to see whether accumulating keeps results."""

    time: int
    objection: str | None
    samples: int | None  # in an epoch, where that was seen
    weighs_parts: bool  # a short last batch counts for as much as it holds
    draws: bool  # torch draws random numbers for the rows


class Schedule(NamedTuple):
    """The learning rates at the first optimizer step, and the settings of their schedulers."""

    time: int
    numbers: str  # as text, since some may not be finite


class KernelStack(NamedTuple):
    """A loaded library has a kernel with a large stack. A simulation names only those that are launched."""

    time: int
    library: str
    name: str
    stack: int  # bytes for each thread
    cards: list[int]
    where: str | None  # the line that loaded or launched it
    launched: bool = False


class Measured(NamedTuple):
    """A recorded process's peaks so far, on one card."""

    time: int
    device: int
    allocated: int
    reserved: int
    used: int  # of the whole card
    programs: int  # held by other programs, when the process held most
    exact: bool  # False while torch's counters hold a higher peak from before the recording


class Refusal(NamedTuple):
    """A real card at the `Refused` that follows. There are no figures if the allocator failed to word its error."""

    time: int
    requested: int | None = None
    allocated: int = 0
    reserved: int = 0
    held: int = 0  # by the process, inside and outside its allocator
    free: int = 0
    limit: int | None = None
    programs: int | None = None
    steps: int = 0  # of the optimizer, so far


class Unwritten(NamedTuple):
    """A recording left out some steps, after this many."""

    time: int
    steps: int


class HostArrays(TypedDict):
    """Those that one line made."""

    where: str | None
    source: str | None
    library: str | None
    name: str | None  # "the replay buffer"
    is_copy: bool  # of the buffer with that name
    bytes: int
    count: int
    unfilled: int
    shape: list[int]  # of the largest
    dtype: str


class HostUse(NamedTuple):
    """A process's host memory, from now on."""

    time: int
    rest: int  # Python, libraries and small objects
    arrays: int
    unfilled: int  # of the arrays: not yet written to
    lines: list[HostArrays]


class HostGrowth(NamedTuple):
    """A container that gains host data with every step."""

    time: int
    where: str | None
    holder: str
    bytes_now: int
    bytes_final: int | None  # None when no end is known
    bytes_per_step: int
    levels_off: bool


class Shortened(NamedTuple):
    """A run of a loop skips iterations. Said as it first does, and again as it ends."""

    time: int
    where: str
    ran: int  # iterations, for real
    total: int | None  # None when no end is known
    updates: int | None  # steps of the optimizer before the first that was skipped


class Forced(NamedTuple):
    """A branch on a simulated value was taken the other way."""

    time: int
    where: str


class Growth(NamedTuple):
    """What the iterations that a run has skipped so far would have left on the card."""

    time: int
    holder: str | None = None  # the variable that gains most
    blocks: list[int] = []  # noqa: RUF012 (some of those that did pile up)
    loop: str | None = None
    step: int = 0  # the first iteration that was skipped
    steps_left: int | None = None  # from there
    horizon: int | None = None  # iterations that were assumed, when no end is known
    steps_to_full: int | None = None
    bytes_per_step: int = 0
    bytes_to_come: int = 0
    peak: int = 0  # allocated in that iteration


class SkippedPeak(NamedTuple):
    """By how much skipped iterations would have raised the process's peak. The latest counts."""

    time: int
    extra: int


class Operand(TypedDict):
    dims: list[int]
    strides: list[int]
    dtype: str


class Call(NamedTuple):
    """An operator on these shapes, or a kernel of Triton's by its name, or "foreign" for an extension's."""

    time: int
    id: int
    op: str
    inputs: list[Operand]
    results: list[Operand]
    flags: list[str]  # tf32; host for a copy across the bus, aside if on another stream; is_causal and the like


class Stretch(NamedTuple):
    """Calls that ran, each with the site of the latest request. The lists are empty when the id is known."""

    time: int
    id: int
    sites: list[int]
    calls: list[int]


class Repeated(NamedTuple):
    """Earlier work that a leap or a graph's replay stands for. Positions count these events and stretches."""

    time: int
    start: int
    end: int
    times: float  # below zero, it takes work back


class Stepped(NamedTuple):
    """An optimizer's step has ended."""

    time: int
    optimizer: int


class Unending(NamedTuple):
    """whyoom ended a loop, and does not know how long it would have run."""

    time: int


class Fact(NamedTuple):
    """Version 1's form of what a probe learned, which `migration` turns into one of the events above."""

    time: int
    kind: str
    data: dict[str, Any]


class Crashed(NamedTuple):
    """An exception ended the process."""

    time: int
    type: str
    message: str
    where: str | None  # "file:line" of the user's innermost frame


class Blocked(NamedTuple):
    """The guard kept the job from a server, a socket or a device."""

    time: int
    target: str  # as `--allow` takes it
    where: str | None  # the user's "file:line", or else the program


class Ended(NamedTuple):
    """A process is gone, and its memory with it. The launcher writes this for those that could not."""

    time: int


class Outcome(NamedTuple):
    """How the job ended, written by the launcher. A capture without it was cut short."""

    time: int
    reason: Literal["exited", "stopped", "timed-out", "interrupted"]  # stopped: by whyoom, having seen enough
    status: int | None  # the script's exit status; negative for a signal


Event = (
    Started | Site | Shape | Alloc | Free | Refused | Tag | EmptyCache | Configure | Fraction
    | Outside | Phase | Note | Doubt | Fact | Crashed | Ended | Outcome
    | PoolReleased
    | Simulated | OptimizerMade | Knob | Holder | KernelStack | Measured | Refusal | Unwritten | HostUse | HostGrowth
    | Callers | Module | Shortened | Forced | Growth | SkippedPeak | Blocked | BuiltFor
    | Offer | Switch | Accumulated | Schedule
    | Call | Stretch | Repeated | Stepped | Unending
)  # fmt: skip

# The first item of each line in the file: "empty-cache" for EmptyCache. The two frequent ones are short.
CODES: dict[type[Event], str] = {kind: re.sub(r"\B(?=[A-Z])", "-", kind.__name__).lower() for kind in get_args(Event)}
CODES |= {Alloc: "a", Free: "f"}
KINDS: dict[str, Any] = {code: kind for kind, code in CODES.items()}
PROCESS_CODE = "process"  # ["process", PID]: the lines that follow are this process's
