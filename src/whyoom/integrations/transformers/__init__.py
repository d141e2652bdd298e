"""Hugging Face transformers, and its Trainer."""

from whyoom.core import libraries
from whyoom.core.libraries import Knob

libraries.add_knobs(
    *(
        Knob("transformers.training_args", f"TrainingArguments.{name}", meaning)
        for name, meaning in (
            ("per_device_train_batch_size", "samples in a batch"),
            ("per_device_eval_batch_size", "samples in a batch of the evaluation"),
            ("gradient_accumulation_steps", "batches in a step"),
            ("gradient_checkpointing", "1 if each layer is recomputed in backward"),
            ("activation_checkpointing", "the same, by its newer name"),
        )
    )
)
