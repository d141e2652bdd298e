"""How the simulated driver and its cards name themselves."""

DRIVER_VERSION, CUDA_VERSION = "580.65.06", (13, 0)


def bus_id(card: int) -> str:
    return f"00000000:{card:02X}:00.0"
