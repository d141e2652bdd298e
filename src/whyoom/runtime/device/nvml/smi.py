"""Stands in for `nvidia-smi`, for the queries that scripts parse. The launcher puts it first on the job's PATH."""

import argparse
import sys

from whyoom.core.units import MIB
from whyoom.runtime.device.nvml.identity import CUDA_VERSION, DRIVER_VERSION, bus_id
from whyoom.runtime.process import ledger, session

_UNITS = {"memory": "MiB", "used_memory": "MiB", "used_gpu_memory": "MiB", "utilization": "%", "power": "W"}
_NO_SUCH_CARD = 6  # the real program's exit status

Row = dict[str, object]


def main() -> None:
    parser = argparse.ArgumentParser(prog="nvidia-smi", description="whyoom's simulated cards.", allow_abbrev=False)
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-q", "--query", action="store_true")
    parser.add_argument("-d", "--display")
    parser.add_argument("-i", "--id")
    parser.add_argument("--query-gpu")
    parser.add_argument("--query-compute-apps")
    parser.add_argument("--format", default="csv")
    options = parser.parse_args()
    cards = _chosen(options.id)
    if options.query_gpu:
        lines = _csv(cards, options.query_gpu, options.format)
    elif options.query_compute_apps:
        lines = _csv(_processes(cards), options.query_compute_apps, options.format)
    elif options.list_gpus:
        lines = [f"GPU {card['index']}: {card['name']} (UUID: {card['uuid']})" for card in cards]
    else:
        lines = _details(cards) if options.query else _overview(cards)
    sys.stdout.writelines(f"{line}\n" for line in lines)


def _chosen(ids: str | None) -> list[Row]:
    cards = [_card(number) for number in range(len(session.settings.cards))]
    if ids is not None:
        cards = [card for card in cards if {str(card["index"]), card["uuid"], card["bus_id"]} & set(ids.split(","))]
    if not cards:
        print("No devices were found")
        sys.exit(_NO_SUCH_CARD)
    return cards


def _card(number: int) -> Row:
    card, used = session.settings.cards[number], ledger.used(number)
    return {
        "index": number,
        "count": len(session.settings.cards),
        "name": card.name,
        "uuid": f"GPU-{ledger.uuid(number)}",
        "bus_id": bus_id(number),
        "pci.bus_id": bus_id(number),
        "driver_version": DRIVER_VERSION,
        "compute_cap": "{}.{}".format(*card.capability),
        "memory.total": card.capacity // MIB,
        "memory.reserved": 0,
        "memory.used": used // MIB,
        "memory.free": (card.capacity - used) // MIB,
        **dict.fromkeys(("utilization.gpu", "utilization.memory", "temperature.gpu", "power.draw"), 0),
    }


def _processes(cards: list[Row]) -> list[Row]:
    return [
        card | {"pid": pid, "process_name": sys.executable, "used_memory": size // MIB, "used_gpu_memory": size // MIB}
        for card in cards
        for pid, size in ledger.holders(int(str(card["index"]))).items()
    ]


def _csv(rows: list[Row], query: str, style: str) -> list[str]:
    fields = [field.strip() for field in query.split(",")]
    units = {field: _UNITS.get(field.partition(".")[0]) for field in fields}

    def cell(row: Row, field: str) -> str:
        value = row.get(field.removeprefix("gpu_"))
        if value is None:
            return "[N/A]"
        return f"{value} {units[field]}" if units[field] and "nounits" not in style else str(value)

    header = ", ".join(f"{field} [{units[field]}]" if units[field] else field for field in fields)
    return [header] * ("noheader" not in style) + [", ".join(cell(row, field) for field in fields) for row in rows]


def _details(cards: list[Row]) -> list[str]:
    lines = [f"{'Driver Version':<42}: {DRIVER_VERSION}", "", f"{'Attached GPUs':<42}: {cards[0]['count']}"]
    for card in cards:
        lines += [f"GPU {card['bus_id']}", "    FB Memory Usage"]
        parts = ("Total", "Reserved", "Used", "Free")
        lines += [f"        {part:<34}: {card[f'memory.{part.lower()}']} MiB" for part in parts] + [""]
    return lines


def _overview(cards: list[Row]) -> list[str]:
    cuda = "{}.{}".format(*CUDA_VERSION)
    return [
        f"| NVIDIA-SMI, simulated by whyoom   Driver Version: {DRIVER_VERSION}   CUDA Version: {cuda} |",
        *(f"| {c['index']:>3}  {c['name']} | {c['memory.used']}MiB / {c['memory.total']}MiB |" for c in cards),
        *(f"| {row['index']:>3}  {row['pid']:>8}  C  python  {row['used_memory']}MiB |" for row in _processes(cards)),
    ]


if __name__ == "__main__":
    main()
