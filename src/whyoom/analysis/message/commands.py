"""The command that would show what a message cannot."""

import re
import shlex

from whyoom.analysis.message import engines
from whyoom.analysis.message.likely import likely_card
from whyoom.core.units import MIB
from whyoom.importers import paths
from whyoom.importers.logs import Failure
from whyoom.report import Finding

_WITH_SPARSE_KERNELS = re.compile(r"\b(spconv|mmcv|mmdet3d|pcdet)[/\\]")
_SAME_CAPACITY = 64 * MIB


def next_command(failure: Failure, findings: list[Finding]) -> str | None:
    """Words in capitals are for the user to fill in. None where a run would show no more."""
    causes = [finding.cause for finding in findings]
    if (
        causes[0] == "system-limit"
        or failure.kind in ("shared-memory", "sigbus", "mapping", "pinned", "object-store", "own-pool")
        or engines.involved(failure)
    ):
        return None
    card = likely_card(failure)
    gpu = ["--gpu", card.id] if card and card.id else []
    package = next(filter(None, (_WITH_SPARSE_KERNELS.search(frame.file) for frame in reversed(failure.frames))), None)
    if failure.speaker == "spconv" or ("kernel-stack" in causes and (package or not failure.lazy_context)):
        return shlex.join(["whyoom", "scan", *gpu, package[1] if package else "PACKAGE"])
    script = _script(failure)
    if failure.device == "host":
        return f"whyoom simulate --ram SIZE {script}"
    if causes[0] in ("unknown", "outside-allocator", "other-processes") and failure.speaker not in ("MPS", "XPU"):
        return f"whyoom record {script}"  # only the real card shows who else holds it
    capacity = failure.capacity or failure.limit
    if capacity and (card is None or abs(card.capacity - capacity) > _SAME_CAPACITY):
        gpu = ["--memory", f"{max(1, capacity // MIB)}MiB"]
    return " ".join(["whyoom", "simulate", *gpu, script])


def _script(failure: Failure) -> str:
    """The traceback's outermost file of the user's, if that is being run."""
    outermost = next((frame for frame in failure.frames if paths.is_users(frame.file)), None)
    if outermost is None or outermost.function != "<module>" or not outermost.file.endswith(".py"):
        return "SCRIPT"
    return shlex.quote(outermost.file) if outermost.file.isprintable() and outermost.file[0] != "-" else "SCRIPT"
