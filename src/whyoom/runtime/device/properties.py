"""A card's properties, laid out as each version of CUDA has them."""

import struct

from whyoom.core.capture.events import Card
from whyoom.core.units import KIB, MIB

_SIZES = {11: 728, 12: 1032, 13: 1008}
# For each: its number as an attribute, its type, and its offset in cudaDeviceProp up to CUDA 12 and from 13.
_FIELDS = {
    "shared_per_block": (8, "q", 296, 296),
    "registers_per_block": (12, "i", 304, 304),
    "warp": (10, "i", 308, 308),
    "threads_per_block": (1, "i", 320, 320),
    "block_x": (2, "i", 324, 324),
    "block_y": (3, "i", 328, 328),
    "block_z": (4, "i", 332, 332),
    "grid_x": (5, "i", 336, 336),
    "grid_y": (6, "i", 340, 340),
    "grid_z": (7, "i", 344, 344),
    "constant_memory": (9, "q", 352, 352),
    "major": (75, "i", 360, 360),
    "minor": (76, "i", 364, 364),
    "sms": (16, "i", 388, 384),
    "maps_host_memory": (19, "i", 400, 392),
    "unified_addressing": (41, "i", 604, 588),
    "bus_width": (37, "i", 612, 592),
    "l2_cache": (38, "i", 616, 596),
    "threads_per_sm": (39, "i", 624, 604),
    "shared_per_sm": (81, "q", 640, 624),
    "registers_per_sm": (82, "i", 648, 632),
    "cooperative_launch": (95, "i", 688, 668),
    "shared_per_block_opt_in": (97, "q", 696, 672),
    "blocks_per_sm": (106, "i", 712, 688),
}
_CLOCKS = {13: 1_700_000, 36: 1_700_000}  # attributes, in kHz. Inductor divides by them.
# KiB of shared memory in a multiprocessor, by compute capability, from the CUDA programming guide. It decides which
# attention kernels and Triton configurations a card can run.
_SHARED = {
    (6, 0): 64,
    (6, 1): 96,
    (7, 0): 96,
    (7, 5): 64,
    (8, 0): 164,
    (8, 7): 164,
    (9, 0): 228,
    (10, 0): 228,
    (10, 3): 228,
}


def describe(card: Card, cuda: int) -> tuple[bytearray, dict[int, int]]:
    """Its cudaDeviceProp for this major version of CUDA, and its attributes."""
    major, minor = card.capability
    shared = _SHARED.get(card.capability, 100) * KIB
    found = {
        "shared_per_block": 48 * KIB, "shared_per_sm": shared, "constant_memory": 64 * KIB, "l2_cache": 5 * MIB,
        "shared_per_block_opt_in": 48 * KIB if major < 7 else shared - KIB * (major >= 8),
        "registers_per_block": 65536, "registers_per_sm": 65536, "warp": 32, "threads_per_block": 1024,
        "block_x": 1024, "block_y": 1024, "block_z": 64, "grid_x": 2**31 - 1, "grid_y": 65535, "grid_z": 65535,
        "major": major, "minor": minor, "sms": card.sms, "threads_per_sm": card.threads_per_sm,
        "blocks_per_sm": 32 if card.threads_per_sm == 2048 else 16, "bus_width": 384,
        "maps_host_memory": 1, "unified_addressing": 1, "cooperative_launch": 1,
    }  # fmt: skip
    packed = bytearray(_SIZES[min(cuda, 13)])
    struct.pack_into("255s", packed, 0, card.name.encode())
    for name, (_, kind, before, since) in _FIELDS.items():
        struct.pack_into(kind, packed, before if cuda < 13 else since, found[name])
    return packed, {number: found[name] for name, (number, *_) in _FIELDS.items()} | _CLOCKS
