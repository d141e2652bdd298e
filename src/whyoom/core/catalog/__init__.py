"""Plain data: cards, and what CUDA holds on them outside the allocator."""
