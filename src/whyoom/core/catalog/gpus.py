"""The cards that whyoom knows by name, and the one in this machine."""

import contextlib
import functools
import json
import os
import re
from typing import Any

from whyoom.core.capture.events import Card
from whyoom.core.errors import WhyoomError
from whyoom.core.units import MIB

DEFAULT = "a100-80gb"
_SAME_SIZE = 0.1  # systems differ by less, and the sizes in which one name is sold by more


def known() -> list[Card]:
    return [_card(row) for row in _rows()]


def common() -> list[Card]:
    """The better guesses, where only a size is known."""
    return [_card(row) for row in _rows() if row.get("common")]


def find(name: str) -> Card:
    """The card with this id, alias or full name, in any case or spacing."""
    by_name = _by_name()
    key = _key(name)
    if key in by_name:
        return _one_size(name, by_name[key])
    import difflib  # here, like subprocess below, since `explain` answers sooner without them

    # A model's letter and number are no slip: a P40 is not an L40, nor an A2000 an RTX 2000.
    model = re.search(r"(?:^|(?<=rtx))[a-z]\d+|\d{4}", key)
    alike = [other for other in by_name if not model or re.search(rf"{model[0]}(?!\d{{1,2}}(?:$|[^\dg]))", other)]
    alike += [other for other in by_name if sorted(other) == sorted(key)]  # but two swapped digits are
    near = difflib.get_close_matches(key, alike, n=1) or [other for other in alike if key and key in other]
    suggestion = f" Did you mean {by_name[near[0]][0].id}?" if near else ""
    raise WhyoomError(f"Unknown card {name!r}.{suggestion} `whyoom gpus` lists the cards; --memory SIZE sets any size.")


def caveat(card: Card) -> str | None:
    """What is doubtful about this card's figures."""
    return next((row.get("caveat") for row in _rows() if row["id"] == card.id), None)


def has_kernels(card: Card, architectures: list[int]) -> bool:
    """Code for an architecture runs on the later ones of its major version."""
    return any((card.capability[0], 0) <= divmod(each, 10) <= card.capability for each in architectures)


def local() -> Card | None:
    """The first card of this machine that CUDA_VISIBLE_DEVICES shows, or None. This creates no CUDA context."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if first.startswith("MIG-"):
        return _local_slice(first)
    listing = _smi("--query-gpu=name,memory.total,memory.reserved,compute_cap,uuid", "--format=csv,noheader,nounits")
    for index, line in enumerate(listing.splitlines()):
        fields = [field.strip() for field in line.split(",")]
        if first == str(index) or (first.startswith("GPU-") and fields[-1].startswith(first)):
            with contextlib.suppress(TypeError, ValueError):  # not the answer that was asked for
                return _described(*fields[:4])
    return None


def _described(name: str, total: str, reserved: str, version: str) -> Card | None:
    listed = _by_name().get(_key(name), [])
    if not total.isdigit():  # as where the host's memory is the card's
        return listed[0] if listed else None
    # CUDA's total leaves out what the driver reserves.
    capacity, capability = (int(total) - (int(reserved) if reserved.isdigit() else 0)) * MIB, _capability(version)
    # nvidia-smi does not give the number of SMs, so the most similar card lends its own.
    similar = min(listed or known(), key=lambda card: (card.capability != capability, abs(card.capacity - capacity)))
    is_listed = bool(listed) and abs(similar.capacity - capacity) < _SAME_SIZE * capacity
    return Card(similar.id if is_listed else None, name, capacity, capability, similar.sms, similar.threads_per_sm)


def _local_slice(uuid: str) -> Card | None:
    model = ""
    for line in _smi("-L").splitlines():
        if card := re.match(r"GPU \d+: NVIDIA (\w+)", line):
            model = card[1]
        elif uuid in line and (profile := re.search(r"MIG (\S+)", line)):
            if listed := _by_name().get(_key(model + profile[1])):
                return listed[0]
            raise WhyoomError(f"The size of this MIG slice, {profile[1]}, is not known. Give --gpu and --memory.")
    return None


def _smi(*arguments: str) -> str:
    import subprocess

    try:
        command = ["nvidia-smi", *arguments]
        return subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True, timeout=10
        )
    except (OSError, subprocess.SubprocessError):
        return ""


def _one_size(name: str, cards: list[Card]) -> Card:
    if len(cards) == 1:
        return cards[0]
    here = local()
    for card in cards:
        if here and here.id == card.id:
            return card
    raise WhyoomError(f"{name!r} is sold in two sizes. Give {' or '.join(str(card.id) for card in cards)}.")


@functools.cache
def _rows() -> list[dict[str, Any]]:
    with open(os.path.join(os.path.dirname(__file__), "gpus.json"), "rb") as file:
        return list(json.load(file)["cards"])


def _by_name() -> dict[str, list[Card]]:
    cards: dict[str, list[Card]] = {}
    for row in _rows():
        keys = {_key(name) for name in (row["id"], row["name"], *row["aliases"])}
        for key in sorted(keys | {_key(row["name"]).removeprefix("rtx")} if "GeForce" in row["name"] else keys):
            cards.setdefault(key, []).append(_card(row))
    return cards


def _key(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|[\W_]", "", name.lower())


def _card(row: dict[str, Any]) -> Card:
    capability = _capability(row["compute_capability"])
    lowest, highest = row["total_mib"] * MIB, row.get("highest_mib", row["total_mib"]) * MIB
    return Card(
        row["id"], row["name"], lowest, capability, row["sms"], row["max_threads_per_sm"], spread=highest - lowest
    )


def _capability(version: str) -> tuple[int, int]:
    major, minor = version.split(".")
    return int(major), int(minor)
