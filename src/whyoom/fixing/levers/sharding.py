"""More of the model's state divided among the ranks, by the settings of ZeRO and FSDP."""

import re
from collections.abc import Callable, Iterator

from whyoom.fixing import settings
from whyoom.fixing.job import Edit, Spelling
from whyoom.fixing.levers import Lever, Step, where_spellable
from whyoom.fixing.paper import Effect
from whyoom.fixing.scene import Scene
from whyoom.fixing.settings import Setting

_STAGE = re.compile(r"(.*zero\w*[._])?stage")
_SHARDED = (0, 12, 14, 16)  # by ZeRO's stage: of Adam's 16 bytes for each weight, in mixed precision
_KEEPS_GATHERED, _FREES = "SHARD_GRAD_OP", "FULL_SHARD"


def levers(scene: Scene) -> Iterator[Lever]:
    if scene.ranks < 2:
        return
    for setting in settings.of(scene) if scene.uses("deepspeed") else ():
        if _STAGE.fullmatch(setting.name):
            yield from _later_stage(scene, setting)
    if spelling := _fully_sharded(scene):
        yield from resharded("edit:sharding_strategy", f"{_FREES} for {_KEEPS_GATHERED}", lambda: spelling)


@where_spellable
def _later_stage(scene: Scene, setting: Setting) -> Lever | None:
    held = [16 - sharded + sharded / scene.ranks for sharded in _SHARDED]

    def step(stage: int) -> Step:
        share = held[stage] / held[setting.value]
        text = f"Shard more: raise {setting.label} from {setting.value} to {stage}."
        text += " A model that is saved then has to be gathered from the ranks." * (stage == 3)
        effect = Effect(lambda part: 1 if part.is_passing and part.site.module else share)
        return Step(str(stage), text, effect, setting.spell(stage), 0.1 * stage)

    # The stages sum gradients in other types and orders, and the last draws other initial weights.
    return Lever(setting.knob, [step(stage) for stage in range(setting.value + 1, 4)], changes_results=True, risk=2)


@where_spellable
def resharded(knob: str, how: str, spell: Callable[[], Spelling]) -> Lever | None:
    """FSDP gathers a layer's weights into a flat tensor, whose storage it then resizes."""
    text = f"Free each layer's gathered weights after its forward pass: {how}."
    effect = Effect(lambda part: 0.2 if part.site.op in ("empty", "resize_") and len(part.dims) == 1 else 1)
    return Lever(knob, [Step("True", text, effect, spell(), 0.1)], risk=1)


def _fully_sharded(scene: Scene) -> Spelling:
    texts = {**{source.path: source.text for source in scene.sources}, **scene.configs, **scene.shell_scripts}
    spelling: Spelling = [
        Edit(path, *match.span(), _FREES)
        for path, text in texts.items()
        for match in re.finditer(_KEEPS_GATHERED, text)
    ]
    for flag in re.findall(rf"(--[\w-]+)[ =]{_KEEPS_GATHERED}", " ".join(scene.job.argv)):
        spelling += settings.flag(scene, flag, _FREES)
    return spelling
