"""List the cards that --gpu knows, with the memory that CUDA reports for each."""

import json
import re

from whyoom.cli.parsing import Parser
from whyoom.cli.workflows import outputs
from whyoom.core.capture.events import Card
from whyoom.core.catalog import gpus, overheads
from whyoom.core.units import format_size

_ROW = "{:<16}{:<37}{:>9}{:>9}{:>8}"


def main(arguments: list[str]) -> int:
    parser = Parser("gpus", "[--json [FILE]] [-f]", __doc__)
    parser.add_argument("--json", metavar="FILE", nargs="?", const=outputs.STDOUT, default=None, help="write JSON")
    parser.add_argument("-f", "--force", action="store_true", default=False, help="replace an existing file")
    flags = parser.parse_args(arguments)
    outputs.check(json=flags.json, force=flags.force)
    if flags.json is not None:
        outputs.write(flags.json, json.dumps({"schema": 1, "gpus": list(map(_entry, gpus.known()))}, indent=2))
    if flags.json != outputs.STDOUT:
        print(_ROW.format("ID", "Name", "Memory", "Context", "Compute"))
        for card in gpus.known():
            sizes = format_size(card.capacity), format_size(overheads.context(card)[0])
            print(_ROW.format(card.id, re.sub(r"^NVIDIA | \w+ Edition$", "", card.name), *sizes, _compute(card)))
        print("\nMemory is the least that drivers give. For another size, use --memory.")
        print("Context is an estimate, for each process.")
    return 0


def _entry(card: Card) -> dict[str, object]:
    return {
        "id": card.id,
        "name": card.name,
        "capacity": card.capacity,
        "highest_capacity": card.capacity + card.spread,
        "context": overheads.context(card)[0],
        "compute_capability": _compute(card),
        "sms": card.sms,
        "threads_per_sm": card.threads_per_sm,
        "caveat": gpus.caveat(card),
    }


def _compute(card: Card) -> str:
    return "{}.{}".format(*card.capability)
