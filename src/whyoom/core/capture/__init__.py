"""The event format that simulated and recorded runs share, with its writer and its reader."""
