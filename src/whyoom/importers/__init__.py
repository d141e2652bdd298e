"""Other programs' files: logs become failures, and snapshots become captures."""

import re
from typing import Literal

from whyoom.core.errors import WhyoomError
from whyoom.core.inputs import Input

_CAPTURE = re.compile(rb"\W{0,8}format\W{1,8}whyoom-capture")
# Protocols from 2 on have a mark. The older ones start with a container or with a global.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d+\n|[}\]]q[\x00\x01]|c[\w.]+\n[\w.]+\n(?:[(.)]|p\d+\n|q[\x00\x01])")
_OTHER_FORMATS = {
    b"\x7fELF": "a compiled program or library. For the memory that its kernels reserve, use `whyoom scan`",
    b"PK\x03\x04": "a zip archive, as torch.save writes. Unpack a log first; save a snapshot with "
    "torch.cuda.memory._dump_snapshot",
    b"\xfd7zXZ": "packed with xz. Unpack it first",
    b"BZh91AY": "packed with bzip2. Unpack it first",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it first",
    b"\x1f\x8b": "gzipped twice. Unpack it first",
    b"\x89PNG": "a picture. Copy the error as text",
    b"\xff\xd8\xff": "a picture. Copy the error as text",
    b"%PDF-": "a PDF. Copy the error as text",
}


def kind_of(source: Input) -> Literal["capture", "snapshot", "log"]:
    """By content alone, since names are often wrong and a pipe has none."""
    head = source.head
    if not head:
        problem = "is cut off before any content" if source.cut_short else "is empty"
        raise WhyoomError(f"{source.name} {problem}. Give an error message, a log, a PyTorch snapshot or a capture.")
    for magic, what in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise WhyoomError(f"{source.name} is {what}.")
    if _PICKLE.match(head):
        return "snapshot"
    return "capture" if _CAPTURE.match(head) else "log"
