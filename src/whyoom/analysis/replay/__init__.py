"""A capture's requests, sorted into a `timeline` and run through the allocator until the `needed` capacity is found."""
