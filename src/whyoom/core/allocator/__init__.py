"""PyTorch's CUDA caching allocator as plain data structures, for replays. It never imports torch."""

from whyoom.core.allocator.blocks import Block
from whyoom.core.allocator.caching import Allocator
from whyoom.core.allocator.driver import Driver
from whyoom.core.allocator.options import Options
from whyoom.core.allocator.reserve import OutOfMemory

__all__ = ["Allocator", "Block", "Driver", "Options", "OutOfMemory"]
