"""What a message shows when it is the host that ran short: of RAM, of shared memory, or of one of its limits."""

from whyoom.analysis.advice import common
from whyoom.core.units import MIB, format_size
from whyoom.importers.logs import Failure
from whyoom.report import Advice, Finding

_ALWAYS_ROOM_FOR = 64 * MIB  # a mapping takes no RAM until it is used, so a smaller one is refused only by count


def _advice(text: str, code: str | None = None) -> Advice:
    return Advice(text=text, code=code, changes_results=False)


_KERNEL_LOG = _advice("See whether the kernel killed it for its memory.", "dmesg -T | grep -i 'out of memory'")
_FEWER_WORKERS = _advice("Use fewer data loader or environment workers: each has its own copy of what it touches.")
_SMALLER_BUFFER = Advice(text="Make the buffer or the data set that is held in memory smaller.", changes_results=True)
_MORE_SHARED = _advice(
    "Give the container more. In Kubernetes, mount an emptyDir with medium: Memory at /dev/shm.",
    "docker run --shm-size=8g ...",
)
_FEWER_BATCHES = _advice("Use fewer workers, or a lower prefetch_factor: each batch that waits is held there.")
_KEEP_COPIES = _advice(
    "Keep copies of batches, not the batches, and return fewer, larger tensors from the data set.",
    "kept.append(batch.clone())",
)
_SLURM = _advice(
    "Ask Slurm for more with --mem. `sacct -o JobID,MaxRSS,ReqMem` shows what it had.", "#SBATCH --mem=SIZE"
)
_QUOTAS = {
    "Slurm": _SLURM,
    "The scheduler": _advice("Ask the scheduler for more memory."),
    "The container's runtime": _advice(
        "Raise the limit: docker run --memory, Docker Desktop's own, or resources.limits.memory in Kubernetes."
    ),
    "Kubernetes": _advice("Raise resources.requests.memory: a pod that uses more than it requests is evicted first."),
}
_UNPROVEN = {
    "sigkill": (
        "A process was killed. The kernel does that when host memory runs out, but so may a scheduler.",
        (_KERNEL_LOG,),
    ),
    "sigbus": (
        "A process ended with a bus error. Full shared memory does that, and so does a mapped file that was cut short.",
        (_advice("While the job runs, see whether shared memory fills.", "df -h /dev/shm"), _MORE_SHARED),
    ),
    "lost-worker": (
        "A process ended without a word. It may have lacked RAM or shared memory, or it may have crashed.",
        (_KERNEL_LOG, _advice("Run with no workers, so that a crash shows its error.")),
    ),
    "near-limit": (
        "Slurm says that the job reached its memory limit, and also says so when only cached files did.",
        (_SLURM,),
    ),
}


def finding(failure: Failure) -> Finding:
    if failure.kind in _UNPROVEN:
        summary, advice = _UNPROVEN[failure.kind]
        return Finding(cause="unknown", summary=summary, advice=advice)
    if limit := _limit(failure):
        in_vain = ("More RAM, or a larger GPU: neither is what ran out.",)
        return Finding(cause="system-limit", summary=limit[0], advice=limit[1], cannot_help=in_vain)
    summary, advice = _ram(failure)
    return Finding(
        cause="host-ram",
        bytes=failure.requested or failure.resident,
        summary=summary,
        advice=advice,
        cannot_help=(common.GPU_REMEDIES,),
    )


def _limit(failure: Failure) -> tuple[str, tuple[Advice, ...]] | None:
    if failure.kind == "open-files":
        sharing = 'torch.multiprocessing.set_sharing_strategy("file_system")'
        return (
            "The process has too many open files. Each live tensor that came from a worker keeps one open.",
            (_KEEP_COPIES, _advice("Raise the limit.", "ulimit -n 65536"), _advice("Share tensors by name.", sharing)),
        )
    if failure.kind == "locked":
        return (
            "NCCL could not lock memory for the network card. The limit on locked memory is often low in a container.",
            (_advice("Raise the limit. In Docker, give --ulimit memlock=-1.", "ulimit -l unlimited"),),
        )
    if failure.kind == "address-space":
        return (
            "The process ran out of address space. Each stream's expandable segment reserves more than a whole card.",
            (_advice("Lower expandable_segments_reserve in the allocator's options, or raise `ulimit -v`."),),
        )
    if failure.kind in ("mapping", "shared-mapping") and 0 < (failure.requested or 0) < _ALWAYS_ROOM_FOR:
        shared = failure.kind == "shared-mapping"
        each = "live tensor in shared memory, such as one that came from a worker," if shared else "mapped file"
        return (
            f"The process has too many mappings: vm.max_map_count, often 65,530, is the limit. Each {each} takes one.",
            (
                _KEEP_COPIES if shared else _advice("Keep fewer files mapped at once."),
                _advice("Raise the limit.", "sudo sysctl vm.max_map_count=1048576"),
            ),
        )
    return None


def _ram(failure: Failure) -> tuple[str, tuple[Advice, ...]]:
    what = format_size(failure.requested) if failure.requested else "the memory"
    if failure.kind == "shared-memory":
        use = "NCCL's ranks exchange data" if failure.speaker == "NCCL" else "data loader workers pass their batches"
        summary = f"The shared memory (/dev/shm) in which {use} is full. Docker gives it 64 MB."
        return summary, (_MORE_SHARED,) + (_FEWER_BATCHES,) * (failure.speaker != "NCCL")
    if failure.kind == "pinned":
        return (
            "Pinned host memory was refused, though CUDA words it as its own. WSL allows little of it. Only if this "
            "was the process's first use of CUDA may a full card be the cause.",
            (_advice("Do not pin it, or pin less at once.", "pin_memory=False"),),
        )
    if failure.kind == "object-store":
        return (
            "Ray's object store is full of objects that the job still refers to. `ray memory` lists them.",
            (_advice("Drop references that are done with, or enlarge it.", "ray.init(object_store_memory=BYTES)"),),
        )
    if failure.kind == "mapping":
        return (
            f"A file{f' of {what}' * bool(failure.requested)} could not be mapped. Linux refuses a private mapping "
            "that is larger than RAM and swap together, or than `ulimit -v` allows, however little of it is read.",
            (
                _advice("Check `ulimit -v`. If it is unlimited, add swap.", "ulimit -v; free -h"),
                _advice("Let the kernel promise more than it has.", "sudo sysctl vm.overcommit_memory=1"),
                _advice("Save the weights in smaller shards."),
            ),
        )
    if failure.kind == "page-file":
        return (
            "Windows ran out of RAM and page file together. It sets memory aside for all that a process asks for, "
            "and each worker that imports torch asks for gigabytes.",
            (_advice("Enlarge the page file: Advanced system settings, Performance, Virtual memory."), _FEWER_WORKERS),
        )
    if failure.kind == "killed":
        held = f", when it held {format_size(failure.resident)}" if failure.resident else ""
        summary = f"{failure.speaker} killed a process because the machine or the job's quota ran out of RAM{held}."
        if failure.speaker == "Kubernetes":
            summary = f"Kubernetes evicted the pod because its node ran low on RAM{held}."
        quota = (_QUOTAS[failure.speaker],) if failure.speaker in _QUOTAS else ()
        return summary, (*quota, _FEWER_WORKERS, _SMALLER_BUFFER)
    summary = f"{failure.speaker} could not get {what} in RAM"
    if not failure.array:
        return f"{summary}.", (_SMALLER_BUFFER, _FEWER_WORKERS)
    as_bytes = _advice("If these are images, store them as uint8, and convert each batch when it is used.")
    are_images = failure.array.count(",") >= 2 and "float" in failure.array
    return f"{summary} for one array of {failure.array}.", (as_bytes,) * are_images + (_SMALLER_BUFFER,)
