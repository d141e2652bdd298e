"""PyTorch's CUDA caching allocator as plain data structures, used live and in replay. It never imports torch."""

from whyoom.core.allocator.blocks import Block
from whyoom.core.allocator.caching import Allocator
from whyoom.core.allocator.driver import Driver
from whyoom.core.allocator.oom import OutOfMemory
from whyoom.core.allocator.options import Options

__all__ = ["Allocator", "Block", "Driver", "Options", "OutOfMemory"]
