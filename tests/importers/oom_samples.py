"""Messages in torch's wordings with figures of our own, and ways in which they get damaged."""

import io
import json
import textwrap

from whyoom.analysis import message
from whyoom.core.inputs import Input
from whyoom.core.units import GIB
from whyoom.importers import logs

TRACEBACK = """\
Traceback (most recent call last):
  File "/home/ada/rl/train.py", line 88, in <module>
    main()
  File "/home/ada/rl/net.py", line 57, in forward
    features = self.image(obs)
  File "/home/ada/env/lib/python3.11/site-packages/torch/nn/modules/conv.py", line 456, in _conv_forward
    return F.conv2d(input, weight, bias)
"""


def old(request, total, allocated, free, reserved, device=0):
    """The wording of torch 1.4 to 2.0. Sizes are in GiB."""
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {request:.2f} GiB (GPU {device}; {total:.2f} GiB total "
        f"capacity; {allocated:.2f} GiB already allocated; {free:.2f} GiB free; {reserved:.2f} GiB reserved in total "
        "by PyTorch) If reserved memory is >> allocated memory try setting max_split_size_mb to avoid fragmentation."
    )


def new(request, total, allocated, free, reserved, process=None, others=(), allowed=None, device=0):
    """The wording from torch 2.2 on."""
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request:.2f} GiB. GPU {device} has a total "
        f"capacity of {total:.2f} GiB of which {free:.2f} GiB is free. "
        + "".join(f"Process {400 + pid} has {size:.2f} GiB memory in use. " for pid, size in enumerate(others))
        + (f"Including non-PyTorch memory, this process has {process:.2f} GiB memory in use. " if process else "")
        + (f"{allowed:.2f} GiB allowed; " if allowed else "")
        + f"Of the allocated memory {allocated:.2f} GiB is allocated by PyTorch, and {reserved - allocated:.2f} GiB is "
        "reserved by PyTorch but unallocated. If reserved but unallocated memory is large try setting "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    )


FULL = new(1.25, 23.5, 20.25, 0.75, 21.0, process=21.5, others=[0.5, 0.75], device=2)
FULL_FIGURES = tuple(round(size * GIB) for size in (1.25, 20.25, 21.0, 0.75, 23.5, 21.5, 1.25))


def figures(oom):
    return oom.requested, oom.allocated, oom.reserved, oom.free, oom.capacity, oom.process, oom.others


def log_of(content):
    return logs.read(Input(io.BytesIO(content if isinstance(content, bytes) else content.encode()), "log"))


def report_on(content):
    return message.analyse(log_of(content))


def chopped(text, width):
    """As a terminal wraps it."""
    return "\n".join(line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width))


def prefixed(text, prefix):
    return "\n".join(prefix.format(n=n % 60) + line for n, line in enumerate(text.splitlines()))


def notebook(text, indent=1):
    error = {"output_type": "error", "ename": "OutOfMemoryError", "evalue": text.splitlines()[-1]}
    source = ['if "CUDA out of memory" in str(e):\n', "    pass"]
    cell = {"cell_type": "code", "outputs": [error | {"traceback": text.split("\n")}], "source": source}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=indent)


PREFIXES = [
    "[rank3]: ",
    "[default1]:[rank1]: ",
    "\x1b[36m(RolloutWorker pid=8123, ip=10.0.0.4)\x1b[0m ",
    "2025-03-04T10:11:{n:02}.1234567Z ",
    "2025-03-04 10:11:{n:02},120 - trainer - ERROR - ",
    "2025-03-04 10:11:{n:02}.120 | ERROR    | loop:run:12 - ",
    "[2025-03-04 10:11:{n:02},120][main][ERROR] - ",
    "ERROR 03-04 10:11:{n:02} [core.py:390] ",
    "E0304 10:11:{n:02}.123456 4121 agent.py:77] ",
    "Mar  4 10:11:{n:02} node7 python[4121]: ",
    "trainer-1  | ",
    "node03: ",
    "10.0.0.4: ",
    " 3: ",
    "[1,3]<stderr>:",
    "> > ",
    "E   ",
    "# ",
]
DAMAGE = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be, no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "cp1252": lambda text: b"caf\xe9\n" + text.replace(" GiB", "\xa0GiB").encode("cp1252", "replace"),
    "utf-16 appended": lambda text: b"epoch 1\n" * 900 + text.encode("utf-16-le"),
    "json": lambda text: json.dumps({"error": text, "step": 7}),
    "json twice": lambda text: json.dumps({"error": json.dumps(text)}),
    "repr": lambda text: f"RemoteError({text!r})",
    "docker": lambda text: "\n".join(json.dumps({"log": f"{x}\n", "stream": "stderr"}) for x in text.splitlines()),
    "notebook": notebook,
    "notebook on one line": lambda text: notebook(text, None),
    "fenced": lambda text: f"It says:\n```python\n{text}\n```\nAny idea?",
    "bold": lambda text: text.replace(" GiB", " **GiB**").replace("CUDA out", "`CUDA` out"),
    "colours": lambda text: text.replace(" GiB", "\x1b[0m \x1b[1;31mGiB").replace("line ", "line \x1b[35m"),
    "colours with no escape": lambda text: text.replace(" GiB", "[0m [1;31mGiB"),
    "html": lambda text: text.replace('"', "&quot;").replace("<", "&lt;").replace("\n", "<br>"),
    "retyped units": lambda text: text.replace(" GiB", "GB"),
    "filled": lambda text: "\n".join(textwrap.fill(line, 50) for line in text.splitlines()),
    "after a progress bar": lambda text: " 41%|████     | 41/100 [00:10<00:14,  4.1it/s]\r" * 9 + text,
}
