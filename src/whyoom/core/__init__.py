"""What both sides rest on: the capture, the settings, the allocator's model, the cards and units."""
