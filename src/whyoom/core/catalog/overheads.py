"""Estimates of what CUDA holds on a card outside PyTorch's allocator."""

from whyoom.core.capture.events import Card
from whyoom.core.units import KIB, MIB

# Both were measured on an H100: docs/accuracy.md.
_TWO_CUBLAS_HANDLES = 130 * MIB  # for the script's thread and for backward's, on compute capability 9; assumed on 10
_EVERY_KERNEL = 1400 * MIB

# One communicator of NCCL's. With NVLink: measured on an H100 with one rank, and reported for more than two A100s
# (NVIDIA/nccl#964). Without: 369 MiB on eight RTX 3080s (huggingface/trl#3436), less their context.
_FEW_RANKS, _MANY_RANKS, _WITHOUT_NVLINK = 564 * MIB, 688_000_000, 106 * MIB
_EACH_PEER = 3_300_000_000 // 7  # the first all-to-all connects every pair, here of eight H100s (NVIDIA/nccl#1685)


def context(card: Card, *, eager: bool = False) -> tuple[int, int]:
    """Bytes of one process's CUDA context, and how far off that may be. `eager` is for CUDA_MODULE_LOADING=EAGER.

    The formula is a fit, not a documented rule. It is within 35 MiB of six public reports from running jobs (RTX 4060,
    T4, L4, RTX 4090, A100, RTX 5090), and a sixth above a seventh from an idle process (RTX 6000 Ada). The RTX
    5090 stands for compute capability 12. No report covers 10, which is taken to be like 9.
    """
    size = 40 * MIB + round(2.2 * KIB * card.sms * card.threads_per_sm / MIB) * MIB
    size += _TWO_CUBLAS_HANDLES * (card.capability[0] in (9, 10)) + _EVERY_KERNEL * eager
    return size, max(35 * MIB, size // 6)


def communicator(card: Card, ranks: int, *, all_pairs: bool = False) -> int:
    """What NCCL takes on each card for one group. It opens far fewer channels over PCIe."""
    size = (_FEW_RANKS if ranks <= 2 else _MANY_RANKS) + all_pairs * _EACH_PEER * min(ranks - 1, 7)
    has_nvlink = card.capability in ((6, 0), (7, 0), (8, 0)) or card.capability[0] in (9, 10)
    return size if has_nvlink else size * _WITHOUT_NVLINK // _MANY_RANKS


def blas_workspace(card: Card) -> int:
    """What torch gives each cuBLAS handle by default, inside its allocator."""
    return 32 * MIB if card.capability[0] >= 9 else 8 * MIB + 128 * KIB
