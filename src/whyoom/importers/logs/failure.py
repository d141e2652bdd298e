"""What one error message says."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal[
    "allocator",  # PyTorch's own, on CUDA, HIP or XPU
    "async",  # cudaMallocAsync's, in the form that has no figures
    "mps",
    "absurd",  # a request of over an exabyte
    "block-limit",  # larger than the platform's largest block
    "preempted",  # throw_on_cudamalloc_oom
    "segment-reserve",  # larger than expandable_segments_reserve
    "no-nvml",  # the allocator's, lost while it was being worded
    "retry",  # a warning from the allocator, which then tries again
    "driver",  # a CUDA call outside the allocator
    "library",  # cuBLAS, NCCL, PhysX and the like
    "library-start",  # cuBLAS or cuDNN could not start, perhaps for lack of memory
    "convolution",  # cuDNN found no plan, perhaps for lack of memory
    "resources",  # ROCm's runtime lacks something, perhaps memory
    "kv-cache",  # an inference engine has too little left for its cache
    "engine-share",  # less is free than the share that it is told to take
    "warm-up",  # its trial batch does not fit beside the cache
    "profiling",  # free memory changed while it measured
    "offloaded",  # device_map found no room for all the weights
    "kv-full",  # its cache filled while it served
    "no-batch",  # a search for a batch that fits reached zero
    "own-pool",  # a library filled what it had set aside
    "host",  # an allocation in RAM
    "pinned",
    "locked",  # a network card could not register memory
    "object-store",
    "page-file",
    "mapping",  # mmap of a file
    "shared-mapping",  # mmap of a tensor that processes share
    "open-files",
    "address-space",
    "killed",  # for using too much RAM
    "shared-memory",
    "sigkill",  # killed, perhaps for using too much RAM
    "sigbus",  # perhaps for lack of shared memory
    "lost-worker",  # ended in a way that the text does not give
    "near-limit",  # a warning from Slurm
    "time-limit",
    "cancelled",  # by the scheduler or the job's owner
    "kernel-limit",  # a kernel wants more on-chip memory, registers or threads than the card has
    "survived",  # a failure on the card that the job got over
]
ON_HOST: tuple[Kind, ...] = (
    "host", "page-file", "mapping", "shared-mapping", "open-files", "address-space", "killed", "shared-memory",
    "sigkill", "sigbus", "lost-worker", "near-limit", "pinned", "locked", "object-store",
)  # fmt: skip
STOPS: tuple[Kind, ...] = ("time-limit", "cancelled", "kernel-limit")  # what ended the job, in memory's place
_UNPROVEN: tuple[Kind, ...] = (
    "retry", "library-start", "convolution", "resources", "profiling", "sigkill", "sigbus", "lost-worker", "near-limit",
    "survived", *STOPS,
)  # fmt: skip


class Frame(NamedTuple):
    file: str
    line: int
    function: str | None = None
    source: str | None = None


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Sizes are in bytes, and None where the message does not give them."""

    kind: Kind
    speaker: str  # CUDA, HIP, XPU, cuBLAS, NumPy, the kernel
    device: int | Literal["host"] | None = None
    requested: int | None = None
    capacity: int | None = None
    free: int | None = None
    allocated: int | None = None  # as printed, so with `pooled`
    reserved: int | None = None  # always with `allocated`
    pooled: int | None = None  # idle in private pools
    limit: int | None = None  # of this process
    process: int | None = None  # all that this process holds
    listed: tuple[int, ...] = ()  # what each other process holds; in a container, one of them is this one
    foreign: int | None = None  # MPS's "other allocations"
    resident: int | None = None  # RAM of a process that was killed
    array: str | None = None  # "[1000000, 4, 84, 84] uint8"
    tokens: int | None = None  # in the longest sequence that an engine is to serve
    tokens_that_fit: int | None = None
    least_share: float | None = None  # of the card, that an engine says its weights need
    simulator: str | None = None  # that the log shows the job to use
    can_expand: bool = True  # False where the log says that expandable segments are not supported
    ranks: tuple[int, ...] = ()  # that failed on this device, where the lines name them
    lazy_context: bool = False  # the wording is from a torch that loads kernels lazily, so its context is small
    frames: tuple[Frame, ...] = ()  # the outermost first

    @property
    def certain(self) -> bool:
        """Whether the text can only mean that memory ran out."""
        return self.kind not in _UNPROVEN

    @property
    def figures(self) -> bool:
        return any(size is not None for size in (self.requested, self.capacity, self.allocated, self.resident))
