"""What `--allow` names and a refusal lists: HOST, HOST:PORT, or the path of a socket or a device."""

import shlex
from collections.abc import Sequence


def is_path(target: str) -> bool:
    return "/" in target and not target.startswith("@")


def is_valid(target: str) -> bool:
    try:
        return "://" not in target and (is_path(target) or bool(host_and_port(target)[0]))
    except ValueError:
        return False


def host_and_port(target: str) -> tuple[str, int | None]:
    """Raises ValueError for a port that is none."""
    host, colon, port = target.rpartition(":")
    if not colon or target.startswith("@") or (":" in host and not host.endswith("]")):  # IPv6 has colons of its own
        return target.strip("[]").lower(), None
    if not host or not 0 < int(port) < 1 << 16:
        raise ValueError(target)
    return host.strip("[]").lower(), int(port)


def of_url(url: str) -> tuple[str, int]:
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    if not parts.hostname:
        raise ValueError(url)
    return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_incidental(target: str) -> bool:
    """Libraries ask these which cloud they are in and what their own address is, and do without an answer."""
    return target.startswith(("169.254.169.254:", "metadata.google.internal:")) or target.endswith(":53")


def options(targets: Sequence[str]) -> str:
    return shlex.join(word for target in targets for word in ("--allow", target))


def refusal(targets: Sequence[str]) -> str:
    return (
        f"The job was kept from {', '.join(targets)}, since a simulation's results are made up. "
        f"{options(targets)} lets it through."
    )
