"""All that whyoom knows of other libraries: one file for each, or a folder where it has more to say.

Each registers its functions in `core.libraries`, which says what the topics are. No room imports one.
"""

# ruff: noqa: F401
from whyoom.core.libraries import Topic


def load(topic: Topic) -> None:
    """Import those that speak of this topic and no others, since every process of a job pays for it."""
    match topic:
        case "knobs":
            from whyoom.integrations import pearl, rllib, sb3, torch, transformers, trl
        case "downloads":
            import whyoom.integrations.huggingface_hub.downloads
        case "uploads":
            import whyoom.integrations.huggingface_hub.uploads
            import whyoom.integrations.ultralytics.uploads
            from whyoom.integrations import clearml, comet, mlflow, neptune, swanlab, trackio, wandb
        case "weights":
            import whyoom.integrations.huggingface_hub.weights
            import whyoom.integrations.transformers.weights
            from whyoom.integrations import diffusers, peft, safetensors, timm
        case "chores":
            from whyoom.integrations import lerobot, mujoco
        case "phases":
            import whyoom.integrations.pearl
            import whyoom.integrations.rllib
            import whyoom.integrations.sb3.phases
        case "arrays":
            import whyoom.integrations.sb3.arrays
            import whyoom.integrations.tianshou.arrays
        case "kernels":
            import whyoom.integrations.mmcv
        case "sizes":
            import whyoom.integrations.spconv
        case "advice":
            import whyoom.integrations.pearl.advice
            import whyoom.integrations.rllib.advice
            import whyoom.integrations.sb3.advice
            import whyoom.integrations.tianshou.advice
            import whyoom.integrations.torchrl
            import whyoom.integrations.transformers.advice
        case "levers" | "defaults":
            import whyoom.integrations.lightning
            import whyoom.integrations.monai
            import whyoom.integrations.pearl.fixes
            import whyoom.integrations.pyg
            import whyoom.integrations.rllib.fixes
            import whyoom.integrations.sb3.fixes
            import whyoom.integrations.sentence_transformers
            import whyoom.integrations.transformers.fixes
            import whyoom.integrations.ultralytics.fixes
