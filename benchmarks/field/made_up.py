"""Made-up data and models' configurations that several jobs share. It is copied beside each job."""

import json
import random
from pathlib import Path

WORDS = [f"w{number}" for number in range(997)]
LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
LLAMA_8B = LLAMA_1B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "tie_word_embeddings": False,
}
TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY_LLAMA = TINY | {"num_key_value_heads": 2, "vocab_size": 1000}

draws = random.Random(0)


def text(least, most):
    """Each word is one token."""
    return " ".join(draws.choices(WORDS, k=draws.randint(least, most)))


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: number for number, word in enumerate(["<pad>", "<unk>", "<end>", *WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", eos_token="<end>")


def write_llamas(shape):
    """`model` has no weights, which a simulation does without. `tiny` has them, for the CPU."""
    from transformers import LlamaConfig, LlamaForCausalLM

    LlamaConfig(**shape, pad_token_id=0, architectures=["LlamaForCausalLM"]).save_pretrained("model")
    LlamaForCausalLM(LlamaConfig(**TINY_LLAMA, pad_token_id=0)).save_pretrained("tiny")
    for folder in ("model", "tiny"):
        tokenizer().save_pretrained(folder)


def write_rows(path, count, make):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(make()) + "\n" for _ in range(count)))


def camera_task(shape, choices=None):
    """An environment in which a bright patch is steered to the middle of the picture, in at most 200 steps."""
    import gymnasium as gym
    import numpy as np

    class Reach(gym.Env):
        observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        action_space = gym.spaces.Discrete(choices) if choices else gym.spaces.Box(-1, 1, (2,), np.float32)

        def picture(self):
            row, column = ((self.place + 1) / 2 * (np.array(shape[1:]) - 4)).astype(int)
            picture = np.zeros(shape, np.uint8)
            picture[:, row : row + 4, column : column + 4] = 255
            return picture

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.place = self.np_random.uniform(-1, 1, 2)
            return self.picture(), {}

        def step(self, action):
            if choices:
                angle = 2 * np.pi * action / choices
                action = np.cos(angle), np.sin(angle)
            self.place = np.clip(self.place + 0.05 * np.asarray(action), -1, 1)
            distance = float(np.linalg.norm(self.place))
            return self.picture(), -distance, distance < 0.05, False, {}

    return gym.wrappers.TimeLimit(Reach(), 200)
