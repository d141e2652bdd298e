"""Who holds the card at a failure, as far as a message's figures tell."""

from whyoom.analysis.evidence import ROUNDING, Evidence
from whyoom.core.units import GIB, MIB
from whyoom.importers.logs import Failure

# The most that an ordinary CUDA context takes, with every kernel loaded at the start and with lazy loading.
_EAGER_CONTEXT, _LAZY_CONTEXT = GIB, 640 * MIB


def of(failure: Failure) -> Evidence | None:
    """None unless the message gives the capacity and what is allocated."""
    capacity, allocated, limit = failure.capacity, failure.allocated, failure.limit
    if not capacity or allocated is None:
        return None
    requested, free, reserved = failure.requested or 0, failure.free or 0, max(failure.reserved or 0, allocated)
    beside = max(0, capacity - free - reserved)  # all that is not the allocator's
    process, listed = whole_process(failure), list(failure.listed)
    if process is None:
        own = max(0, beside - sum(listed))  # all of it, where the message does not say whose it is
    else:
        own = min(beside, max(0, process - reserved))
        if failure.process is None:
            listed.remove(process)
    # Old versions print a limit even when it is the whole card.
    capped = limit is not None and limit + ROUNDING < capacity and reserved + requested > limit - ROUNDING
    return Evidence(
        capacity=capacity,
        backend=failure.speaker,
        complete=failure.free is not None and failure.reserved is not None,
        tensors=max(0, allocated - (failure.pooled or 0)),
        largest=requested,
        spare=reserved - allocated + free - requested,
        requested=requested,
        reserved=reserved,
        gaps=None if failure.reserved is None else reserved - allocated,
        free=free,
        limit=limit if capped else None,
        outside=own,
        context=min(own, _LAZY_CONTEXT if failure.lazy_context else _EAGER_CONTEXT),
        owner_known=process is not None,
        others=beside - own,
        listed=tuple(listed),
    )


def whole_process(failure: Failure) -> int | None:
    """In a container a process does not know its id on the host. It is the smallest that holds what it reserved."""
    if failure.process is not None:
        return failure.process
    reserved = max(failure.reserved or 0, failure.allocated or 0)
    return min((size for size in failure.listed if size + ROUNDING >= reserved), default=None)
