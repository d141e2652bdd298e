"""Host memory: what the real run would need of it, at little cost to this machine.

`arrays` and `tensors` enter what the script allocates in the `ledger`. In a simulation, `fills`, `copies` and
`saving` also keep large ones from taking this machine's RAM and disk. `checkpoints` and `stand_ins` spare it
a model's weights. A recording only observes.
"""

import os
from types import ModuleType

from whyoom.core import libraries, versions
from whyoom.runtime.host import checkpoints
from whyoom.runtime.process import session
from whyoom.runtime.process.imports import after_import

# Before torch 2.2 a storage keeps no attributes. A recording stays off the slower way to a kernel that 2.9 replaced.
_OLDEST = {"simulate": "2.2", "record": "2.13"}


def install() -> None:
    watch_numpy, watch_torch = _watch_numpy, _watch_torch
    if session.settings.mode == "record":
        from whyoom.runtime.process.safety import guarded

        watch_numpy, watch_torch = guarded(watch_numpy), guarded(watch_torch)
    elif not os.environ.get(checkpoints.OPT_OUT):
        libraries.install("weights")
    after_import("numpy", watch_numpy)
    # Asking again from inside the callback puts ours after the simulator's.
    after_import("torch", lambda _: after_import("torch", watch_torch))


def _watch_numpy(numpy: ModuleType) -> None:
    from whyoom.runtime.host import ledger

    ledger.start()
    if tuple(map(int, numpy.__version__.split(".")[:2])) >= (1, 22):
        from whyoom.runtime.host import arrays

        arrays.install()
        libraries.install("arrays")


def _watch_torch(torch: ModuleType) -> None:
    from whyoom.runtime.host import ledger

    ledger.start()
    if not versions.is_supported(str(torch.__version__), _OLDEST[session.settings.mode]):
        # Its tensors are then in the measured rest.
        return
    from whyoom.runtime.host import tensors

    tensors.install()
    if session.settings.mode == "simulate":
        from whyoom.runtime.host import fills

        fills.install()
