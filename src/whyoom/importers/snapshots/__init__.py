"""PyTorch's memory snapshots: `unpickling` loads one, `layout` checks it, and `history` follows its trace."""

from whyoom.core.capture.reader import collector_paused
from whyoom.core.errors import WhyoomError
from whyoom.core.inputs import Input
from whyoom.importers.snapshots import layout, unpickling
from whyoom.importers.snapshots.history import History, history

__all__ = ["History", "read"]

_SMALLER = "Record a shorter trace, with _record_memory_history(max_entries=100_000)."
_AGAIN = "Save one with torch.cuda.memory._dump_snapshot(FILE)."


def read(source: Input) -> dict[int, History]:
    """By device, for those that were used. Loading never runs code."""
    try:
        with collector_paused():
            data, containers = unpickling.load(source.bounded_pieces(_SMALLER))
            options = layout.options(data)
            devices = {index: history(each, options) for index, each in layout.recordings(data, containers).items()}
    except unpickling.Refused as refusal:
        raise WhyoomError(f"{source.name} {refusal}. {_AGAIN}") from None
    if not devices:
        raise WhyoomError(f"{source.name} holds no GPU memory. Take the snapshot in the process that uses the GPU.")
    return devices
