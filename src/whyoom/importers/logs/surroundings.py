"""What the lines around a message say of it: its errno, who asked, and whether the job went on."""

import errno
import re
from dataclasses import replace

from whyoom.importers.logs.failure import Failure

_ERRNO = re.compile(r"(?::|error) [A-Z][a-z][A-Za-z /-]{3,60} \((\d{1,3})\)")
_PINS = re.compile(r"pin_memory(?:\(|\s*=\s*True|\.py)")
_SIMULATORS = {
    "Isaac": r"omni[./\\](?:isaac|kit|physx)|isaac[_-]?(?:gym|sim|lab)|\[carb\.",
    "SAPIEN": r"[/\\](?:sapien|mani_skill)[/\\]",
    "Genesis": r"\[genesis\]|-packages[/\\]genesis[/\\]",
    "Habitat": r"habitat_sim",
}
# What a program says that it does, as against what somebody advises or has tried.
_RETRIES = re.compile(
    r"(?<!try )(?<!tried )(?<!consider )(?<!by )(?<!or )\b(?:retrying|will retry|trying (?:again|batch|with)"
    r"|(?:reduc|decreas|halv|lower)ing (?:to |the )?batch|skipping (?:this |the )?(?:batch|step|sample|update)"
    r"|falling back|using cpu|attempting to recover)",
    re.IGNORECASE,
)
_PROGRESS = re.compile(r"\b(?:epoch|step|iter\w*|update|loss)\W{0,4}\d|^\s*\d+/\d+\s", re.IGNORECASE)
_FINISHED = re.compile(r"\b(?:epochs|training) (?:is |has )?(?:complete|finished|done)|done training", re.IGNORECASE)
_NEAR = 3  # lines


def read(failure: Failure, lines: list[str], start: int, end: int) -> Failure | None:
    """Its writer's lines have it at `start`, and the next failure at `end`. None if it was not about memory."""
    before, since = "".join(lines[max(0, start - _NEAR) : start]), lines[start : max(end, start + 1)]
    # torch's shm call prints an errno that it did not set.
    if failure.kind == "shared-memory" and "(shm)" not in since[0] and (given := _ERRNO.search(since[0])):
        if int(given[1]) in (errno.EMFILE, errno.ENFILE):
            return replace(failure, kind="open-files")
        return failure if int(given[1]) in (0, errno.ENOSPC, errno.ENOMEM) else None
    if failure.kind == "driver" and failure.frames and _PINS.search(before.rpartition("File ")[2]):
        return replace(failure, kind="pinned", device="host")
    if failure.certain and failure.device != "host" and _went_on(failure, since):
        return replace(failure, kind="survived")
    return failure


def _went_on(failure: Failure, since: list[str]) -> bool:
    """Work must follow, since a shell script says "training finished" after a crash too."""
    working = next((at for at, line in enumerate(since[1:], 1) if _PROGRESS.search(line)), None)
    if working is None:
        return False
    if any(map(_RETRIES.search, since[:_NEAR])):
        return True
    return not failure.frames and any(map(_FINISHED.search, since[working + 1 :]))


def with_the_jobs_setting(failures: list[Failure], parts: list[str]) -> list[Failure]:
    """What any line of the log may show."""
    text = "".join(" ".join(parts).lower().split()) if failures else ""  # lines break anywhere
    simulator = next((name for name, pattern in _SIMULATORS.items() if re.search(pattern, text)), None)
    can_expand = "expandable_segmentsnotsupported" not in text
    return [replace(failure, simulator=simulator, can_expand=can_expand) for failure in failures]
