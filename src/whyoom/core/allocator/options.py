"""The settings in PYTORCH_CUDA_ALLOC_CONF, and the sizes that follow from them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from whyoom.core.units import MIB

MIN_BLOCK = 512
LARGEST_SMALL = MIB
SMALL_SEGMENT = 2 * MIB
UNLIMITED = (1 << 64) - 1

_SMALLEST_UNSHARED = 10 * MIB  # from here on, a request gets a segment of its own size
_BANDS = 16  # powers of two from 1 MiB, each with its own number of divisions

# These concern locking, graph capture or host memory, so they are checked and have no effect.
_INERT_FLAGS = (
    "release_lock_on_cudamalloc",
    "release_lock_on_hipmalloc",
    "graph_capture_record_stream_reuse",
    "pinned_use_cuda_host_register",
    "pinned_use_hip_host_register",
    "pinned_use_background_threads",
    "pinned_free_catch_all",
)
_INERT_NUMBERS = ("pinned_max_round_threshold_mb", "pinned_max_cached_size_mb")
# These size address space, not memory. torch only warns of a wrong value.
_RESERVES = ("expandable_segments_reserve", "expandable_segments_reserve_by_class")


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


@dataclass(frozen=True)
class Options:
    """Sizes are in bytes. `backend` is only recorded: the model is always of the native allocator."""

    max_split_size: int = UNLIMITED
    max_non_split_rounding: int = 20 * MIB
    large_segment_size: int = 20 * MIB
    divisions: tuple[int, ...] = (0,) * _BANDS
    garbage_collection_threshold: float = 0.0
    expandable_segments: bool = False
    per_process_memory_fraction: float = 1.0
    throw_on_cudamalloc_oom: bool = False
    backend: str = "native"

    @classmethod
    def parse(cls, text: str, previous: "Options | None" = None) -> "Options":
        """Read `key:value,...`. For a change at run time, `previous` gives the settings that torch carries over."""
        options = previous or cls()
        floor = options.large_segment_size
        for key, value, _ in _pairs(text):
            if key == "large_segment_size_mb":  # first, since it bounds two other settings
                floor = _integer(key, value) * MIB
                _require(floor > _SMALLEST_UNSHARED, f"CachingAllocator option {key} must be > 10 MB")
        options = replace(
            options,
            large_segment_size=floor,
            max_non_split_rounding=floor,
            max_split_size=cls.max_split_size,
            divisions=cls.divisions,
            garbage_collection_threshold=cls.garbage_collection_threshold,
        )
        for key, value, index in _pairs(text):
            options = options._with(key, value, index)
        return options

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

    def _with(self, key: str, value: str, index: int) -> "Options":
        match key:
            case "max_split_size_mb":
                return replace(self, max_split_size=self._at_least_a_segment(key, value))
            case "max_non_split_rounding_mb":
                return replace(self, max_non_split_rounding=self._at_least_a_segment(key, value))
            case "roundup_power2_divisions":
                return replace(self, divisions=_divisions(key, value))
            case "garbage_collection_threshold":
                threshold = _real(key, value)
                _require(0 < threshold < 1, "garbage_collect_threshold is invalid, set it in (0.0, 1.0)")
                return replace(self, garbage_collection_threshold=threshold)
            case "per_process_memory_fraction":
                fraction = _real(key, value)
                _require(0 <= fraction <= 1, "per_process_memory_fraction is invalid, set it in [0.0, 1.0]")
                return replace(self, per_process_memory_fraction=fraction)
            case "expandable_segments":
                return replace(self, expandable_segments=_flag(value, index))
            case "throw_on_cudamalloc_oom":
                return replace(self, throw_on_cudamalloc_oom=_flag(value, index))
            case "backend":
                known = value in ("native", "cudaMallocAsync")
                _require(known, "Unknown allocator backend, options are native and cudaMallocAsync")
                return replace(self, backend=value)
            case "pinned_num_register_threads":
                count = _integer(key, value)
                _require(count.bit_count() == 1, f"Number of register threads has to be power of 2, got {count}")
                _require(count <= 128, f"Number of register threads should be less than or equal to 128, got {count}")
            case "pinned_reserve_segment_size_mb":
                _require(_integer(key, value) > 0, "Pinned reserve segment size has to be greater than 0")
            case _ if key in _INERT_FLAGS:
                _flag(value, index)
            case _ if key in _INERT_NUMBERS:
                _integer(key, value)
            case _ if key not in ("large_segment_size_mb", *_RESERVES):
                raise ValueError(f"Unrecognized key '{key}' in Accelerator allocator config.")
        return self

    def _at_least_a_segment(self, key: str, value: str) -> int:
        size, floor = _integer(key, value) * MIB, self.large_segment_size
        _require(size >= floor, f"CachingAllocator option {key} too small, must be >= {floor // MIB}")
        return min(size, UNLIMITED)


def _pairs(text: str) -> Iterator[tuple[str, str, int]]:
    """Each key, its value, and the value's index among the tokens. Like torch, this skips separators unread."""
    tokens = re.findall(r"[,:\[\]]|[^,:\[\]]+", "".join(text.split()))
    at = 0
    while at < len(tokens):
        start = end = at + 2
        if tokens[start : start + 1] == ["["]:
            closed = "]" in tokens[start:]
            _require(closed, "Expected closing bracket ']' in ConfigTokenizer but reached end of config")
            end = tokens.index("]", start)
        yield tokens[at], "".join(tokens[start : end + 1]), start
        at = end + 2


def _divisions(key: str, value: str) -> tuple[int, ...]:
    if not value.startswith("["):
        count = _integer(key, value)
        _require(count.bit_count() == 1, "For roundups, the divisions has to be power of 2 ")
        return (count,) * _BANDS
    bands = [0] * _BANDS
    last = None
    for bound, text, _ in _pairs(value[1:-1]):
        count = _integer(key, text)
        _require(count.bit_count() <= 1, "For roundups, the divisions has to be power of 2 or 0 to disable roundup ")
        if bound == ">":
            start, stop = (last or 0) + 1, _BANDS
        else:
            mib = _integer(key, bound)
            _require(mib.bit_count() == 1, "For roundups, the intervals have to be power of 2 ")
            band = min(mib.bit_length(), _BANDS) - 1
            start, stop, last = 0 if last is None else band, band + 1, band  # the first entry reaches down
        bands[start:stop] = [count] * (stop - start)
    return tuple(bands)


def _integer(key: str, value: str) -> int:
    return int(_leading(r"[-+]?\d+", key, value)) & UNLIMITED  # -1 wraps round, as in torch


def _real(key: str, value: str) -> float:
    return float(_leading(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", key, value))


def _leading(pattern: str, key: str, value: str) -> str:
    """Like torch, ignore what follows a number, so that `128MB` is 128."""
    match = re.match(pattern, value, re.ASCII)
    if not match:
        raise ValueError(f"Expected a number for {key} but got '{value}'")
    return match.group()


def _flag(value: str, index: int) -> bool:
    _require(
        value in ("True", "False"), f"Expected 'True' or 'False' at index {index} in ConfigTokenizer but got '{value}'"
    )
    return value == "True"


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
