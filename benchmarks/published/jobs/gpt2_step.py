"""One step of Sebastian Raschka's GPT-2. A case is the step of his speed-ups."""

import gpt2
from timing import each_case


def prepare(step):
    train = gpt2.trainer(int(step))
    train()
    return train


each_case(prepare)
