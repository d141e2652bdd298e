"""TorchRL.

Its storages have a form on disk.
"""

from whyoom.analysis.host_memory import advice
from whyoom.analysis.host_memory.use import Line
from whyoom.core import libraries
from whyoom.report import Advice


@libraries.register("advice")
def for_line(line: Line, share: float) -> list[Advice] | None:
    if line.package != "torchrl":
        return None
    on_disk = Advice(text="Keep it on disk: LazyMemmapStorage", changes_results=False)
    return [on_disk, *advice.narrower(line), advice.lower("the storage's max_size", share)]
