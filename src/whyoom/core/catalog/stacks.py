"""What a kernel's per-thread stack costs on a card."""

from whyoom.core.capture.events import Card

ORDINARY_STACK = 4096  # up to here, a stack costs about what a context does, and is not worth a word

DEFAULT_STACK = 1024  # which every context has room for from the start


def reserved(stack: int, card: Card) -> int:
    return stack * card.sms * card.threads_per_sm


def growth(stack: int, card: Card) -> int:
    """How much the process grows at the kernel's first launch."""
    return reserved(max(0, stack - DEFAULT_STACK), card)
