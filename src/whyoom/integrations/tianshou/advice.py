"""Its buffers are NumPy arrays, with no form on disk."""

from whyoom.analysis.host_memory import advice
from whyoom.analysis.host_memory.use import Line
from whyoom.core import libraries
from whyoom.report import Advice


@libraries.register("advice")
def stays_on_host(line: Line) -> bool | None:
    return line.package == "tianshou" or None


@libraries.register("advice")
def for_line(line: Line, share: float) -> list[Advice] | None:
    if line.package != "tianshou":
        return None
    return [*advice.narrower(line), advice.lower("the buffer's size (total_size)", share)]
