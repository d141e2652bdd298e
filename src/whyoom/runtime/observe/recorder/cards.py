"""The machine's cards, as torch sees them. Asking creates no CUDA context."""

import contextlib
import json
import os
from typing import Any

from whyoom.core import versions
from whyoom.core.capture.events import Card
from whyoom.runtime.observe.recorder import driver
from whyoom.runtime.process import session


def numbers(count: int) -> list[int]:
    """For each device that this process sees, its place among the capture's cards."""
    import torch

    known = list(session.settings.uuids)
    found = []
    for device in range(count):
        number = device
        if (uuid := _uuid(torch.cuda.get_device_properties(device))) and uuid in known:
            number = known.index(uuid)
        elif "MIG" not in os.environ.get("CUDA_VISIBLE_DEVICES", ""):
            with contextlib.suppress(RuntimeError):
                number = torch.cuda._get_nvml_device_index(device)
        found.append(number if number < len(session.settings.cards) else device)
    return found


def _uuid(properties: Any) -> str:
    """Empty before torch 2.5."""
    text = str(getattr(properties, "uuid", ""))
    return text if text.strip("0-") else ""


def _survey() -> dict[str, Any]:
    try:
        import torch
    except Exception as error:
        return {"problem": f"torch cannot be imported beside whyoom ({error})"}
    version = str(torch.__version__)
    if not versions.is_supported(version, versions.OLDEST):
        return {"problem": f"torch {version} is older than {versions.OLDEST}"}
    from whyoom.runtime.process.torch_compat import observing

    if not observing.is_cuda_build():
        return {"problem": f"torch {version} is built without CUDA"}
    try:
        listed = [torch.cuda.get_device_properties(device) for device in range(observing.device_count())]
    except RuntimeError as error:
        return {"problem": f"CUDA does not start ({str(error).splitlines()[0]})"}
    if not listed:
        return {"problem": f"torch {version} finds no CUDA device"}
    uuids = [_uuid(each) for each in listed]
    cards = [
        Card(
            id=None,
            name=each.name,
            capacity=each.total_memory,
            capability=(each.major, each.minor),
            sms=each.multi_processor_count,
            threads_per_sm=getattr(each, "max_threads_per_multi_processor", 2048),
            in_use=min(driver.Handle(number, uuids[number]).used() or 0, each.total_memory),
        )
        for number, each in enumerate(listed)
    ]
    return {"cards": [vars(card) for card in cards], "uuids": uuids}


def main() -> None:
    print("\ncards:", json.dumps(_survey()))
