"""Says on standard error when a job's first step has ended. Every Python of a run imports it as it starts.

It uses PyTorch's public hooks alone, so it measures the same thing whatever whyoom does.
"""

import os
import sys

MARK = b"field: the first step has ended\n"
STEP = os.environ.get("FIELD_FIRST_STEP")  # "optimizer", or the class of a module whose first call is the step


def watch():
    said = False

    def say(*_):
        nonlocal said
        if not said:
            said = True
            os.write(2, MARK)

    def say_after_module(module, *_):
        if type(module).__name__ == STEP:
            handle.remove()
            say()

    if STEP == "optimizer":
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(say)
    else:
        handle = sys.modules["torch.nn.modules.module"].register_module_forward_hook(say_after_module)


class AfterTorch:
    """Finds no module. It only looks, at each import, whether torch's hooks are there yet."""

    waiting = True

    def find_spec(self, *_):
        if self.waiting and hasattr(sys.modules.get("torch.optim.optimizer"), "Optimizer"):
            self.waiting = False
            watch()


if STEP:
    sys.meta_path.insert(0, AfterTorch())
