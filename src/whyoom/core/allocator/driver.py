"""The card's side of an allocation."""


class Driver:
    """Counts the bytes that one card has handed out. The allocators of several processes may share it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self.peak = 0

    def take(self, size: int) -> bool:
        """Hand out `size` bytes if they are there."""
        if size > self.free():
            return False
        self.used += size
        self.peak = max(self.peak, self.used)
        return True

    def give(self, size: int) -> None:
        self.used -= size

    def free(self) -> int:
        """Negative when a caller has lowered `capacity` below what is in use."""
        return self.capacity - self.used
