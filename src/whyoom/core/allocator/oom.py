"""A failed allocation, and the text that torch gives it."""

from dataclasses import dataclass

from whyoom.core.units import GIB, KIB, MIB

_HINT = (
    " If reserved but unallocated memory is large try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid"
    " fragmentation.  See documentation for Memory Management "
    " (https://docs.pytorch.org/docs/stable/notes/cuda.html#optimizing-memory-usage-with-pytorch-cuda-alloc-conf)"
)


@dataclass(eq=False)
class OutOfMemory(Exception):
    """The state after the cache was flushed and the retry failed too."""

    requested: int  # what the message prints: the segment asked for, not the tensor
    size: int  # the request, rounded
    allocated: int
    reserved: int
    free: int
    capacity: int
    limit: int | None  # from the memory fraction
    capped: bool  # the limit refused, so the driver was not asked
    shortfall: int  # the fewest further bytes that lift this refusal: of the limit if capped, else of capacity
    expandable: bool = False
    rejected: bool = False  # by `throw_on_cudamalloc_oom`, which does not flush the cache first

    def __post_init__(self) -> None:
        self.args = tuple(vars(self).values())  # what pickle and copy rebuild an exception from

    def __str__(self) -> str:
        return self.message(0)

    def message(self, device: int, process_use: int | None = None) -> str:
        """torch 2.14's text. `process_use` is what nvidia-smi would show for this process."""
        if self.size >= 1 << 60:
            return "CUDA out of memory. Tried to allocate more than 1EB memory."
        if self.rejected:
            return (
                "CUDA out of memory. Allocation was preemptively rejected because it would exceed "
                f"per_process_memory_fraction limit. Requested size: {_size(self.requested)}"
            )
        text = (
            f"CUDA out of memory. Tried to allocate {_size(self.requested)}. GPU {device} has a total capacity of "
            f"{_size(self.capacity)} of which {_size(self.free)} is free. "
        )
        if process_use is not None:
            text += f"Including non-PyTorch memory, this process has {_size(process_use)} memory in use. "
        if self.limit is not None:
            text += f"{_size(self.limit)} allowed; "
        text += (
            f"Of the allocated memory {_size(self.allocated)} is allocated by PyTorch, and "
            f"{_size(self.reserved - self.allocated)} is reserved by PyTorch but unallocated."
        )
        return text if self.expandable else text + _HINT


def _size(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size > unit:
            return f"{size / unit:.2f} {name}"
    return f"{size} bytes"
