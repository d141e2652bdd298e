"""Sebastian Raschka's GPT-2. A case is the step of his speed-ups. Gives reserved."""

import gpt2
import torch
from forking import each_case


def train(step):
    take_a_step = gpt2.trainer(int(step))
    for _ in range(3):
        take_a_step()
    return torch.cuda.memory_reserved()


each_case(train)
