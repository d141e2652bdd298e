"""The settings in PYTORCH_CUDA_ALLOC_CONF, and the sizes that follow from them."""

import re
from dataclasses import dataclass

from whyoom.core.units import MIB

MIN_BLOCK = 512
LARGEST_SMALL = MIB
SMALL_SEGMENT = 2 * MIB
UNLIMITED = (1 << 64) - 1

_SMALLEST_UNSHARED = 10 * MIB  # from here on, a request gets a segment of its own size
_BANDS = 16  # powers of two from 1 MiB, each with its own number of divisions


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


@dataclass(frozen=True)
class Options:
    """Those that bear on device memory, with sizes in bytes. torch has checked the text, and others are passed over."""

    max_split_size: int = UNLIMITED
    max_non_split_rounding: int = 20 * MIB
    large_segment_size: int = 20 * MIB
    divisions: tuple[int, ...] = (0,) * _BANDS
    garbage_collection_threshold: float = 0.0
    expandable_segments: bool = False
    per_process_memory_fraction: float = 1.0
    throw_on_cudamalloc_oom: bool = False

    @classmethod
    def parse(cls, text: str, previous: "Options | None" = None) -> "Options":
        """Read `key:value,...`. For a change at run time, `previous` gives the settings that torch carries over."""
        options = previous or cls()
        given = dict(_pairs(text))

        def size(key: str, default: int) -> int:
            return min(_integer(given[key]) * MIB, UNLIMITED) if key in given else default

        def flag(key: str) -> bool:
            return bool(given[key] == "True" if key in given else getattr(options, key))

        def share(key: str, default: float) -> float:
            found = _leading(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", given[key]) if key in given else default
            return min(float(found), 1.0)

        floor = max(size("large_segment_size_mb", options.large_segment_size), _SMALLEST_UNSHARED)
        return cls(
            max_split_size=size("max_split_size_mb", UNLIMITED),
            max_non_split_rounding=size("max_non_split_rounding_mb", floor),
            large_segment_size=floor,
            divisions=_divisions(given.get("roundup_power2_divisions", "0")),
            garbage_collection_threshold=share("garbage_collection_threshold", 0.0),
            expandable_segments=flag("expandable_segments"),
            per_process_memory_fraction=share("per_process_memory_fraction", options.per_process_memory_fraction),
            throw_on_cudamalloc_oom=flag("throw_on_cudamalloc_oom"),
        )

    def block_size(self, size: int) -> int:
        """The request as the allocator rounds it."""
        power = size.bit_length() - 1
        divisions = self.divisions[min(max(power - 20, 0), _BANDS - 1)]
        if divisions > 1 and size > MIN_BLOCK * divisions:
            return round_up(size, (1 << power) // divisions)
        return round_up(size, MIN_BLOCK)

    def segment_size(self, size: int) -> int:
        """What the driver is asked for when no cached block holds a rounded request."""
        if size <= LARGEST_SMALL:
            return SMALL_SEGMENT
        return self.large_segment_size if size < _SMALLEST_UNSHARED else round_up(size, 2 * MIB)


def _pairs(text: str) -> list[tuple[str, str]]:
    return re.findall(r"([^,:\[\]]+):(\[[^\]]*\]|[^,:\[\]]*)", "".join(text.split()))


def _divisions(value: str) -> tuple[int, ...]:
    if not value.startswith("["):
        return (_integer(value),) * _BANDS
    bands = [0] * _BANDS
    last = None
    for bound, count in _pairs(value[1:-1]):
        if bound == ">":
            start, stop = (last or 0) + 1, _BANDS
        else:
            band = min(max(1, _integer(bound).bit_length()), _BANDS) - 1
            start, stop, last = 0 if last is None else band, band + 1, band  # the first entry reaches down
        bands[start:stop] = [_integer(count)] * (stop - start)
    return tuple(bands)


def _integer(value: str) -> int:
    return int(_leading(r"[-+]?\d+", value)) & UNLIMITED  # -1 wraps round, as in torch


def _leading(pattern: str, value: str) -> str:
    """Like torch, ignore what follows a number, so that `128MB` is 128."""
    match = re.match(pattern, value, re.ASCII)
    if not match:
        raise ValueError(f"An option of the allocator is {value!r}, which is no number.")
    return match.group()
