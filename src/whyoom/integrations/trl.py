"""Hugging Face's TRL, whose configurations are TrainingArguments with more fields."""

from whyoom.core import libraries
from whyoom.core.libraries import Knob

libraries.add_knobs(
    *(
        Knob(f"trl.trainer.{name.lower()}_config", f"{name}Config.max_length", "tokens in a sample")
        for name in ("SFT", "DPO")
    )
)
