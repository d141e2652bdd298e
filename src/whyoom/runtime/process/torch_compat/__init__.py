"""Every private interface of torch, and every difference between its versions."""

import sys


def in_backward() -> bool:
    """Whether this thread runs a backward pass. It is here, since a process may ask without having loaded torch."""
    torch = sys.modules.get("torch")
    return torch is not None and torch._C._current_graph_task_id() >= 0
