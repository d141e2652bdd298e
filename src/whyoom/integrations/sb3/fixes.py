"""The compact replay buffer."""

import ast
import math
from collections.abc import Iterator

from whyoom.analysis.host_memory.advice import REPLAY
from whyoom.analysis.host_memory.use import Line
from whyoom.core import libraries
from whyoom.fixing.levers import Lever, Step, where_spellable
from whyoom.fixing.paper import Effect
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import keyword

_OFF_POLICY = ("DQN", "SAC", "TD3", "DDPG", "QRDQN", "TQC", "CrossQ")


@libraries.register("levers")
def levers(scene: Scene) -> Iterator[Lever]:
    for line in scene.paper.host.lines:
        if line.name == REPLAY and line.package == "stable_baselines3" and line.shape:
            yield from _compact(scene, line, line.shape)


@where_spellable
def _compact(scene: Scene, line: Line, shape: tuple[int, ...]) -> Lever | None:
    """Whether channels are a stack of frames shows only in real data, so only the second copy is counted on."""
    source, at = scene.source_at(scene.place(line.where))
    calls = [call for call in source.at(at, ast.Call) if call in source.calls(*_OFF_POLICY)]
    if not calls or keyword(calls[0], "replay_buffer_class") or keyword(calls[0], "n_steps"):
        return None
    bits = "".join(filter(str.isdigit, line.dtype or ""))
    if line.bytes < 2 * len(line.pids) * math.prod(shape) * (int(bits[:3]) // 8 if bits else 1):
        return None
    spelling = source.importing("whyoom.remedies.sb3", "CompactReplayBuffer")
    spelling += source.with_keyword(calls[0], "replay_buffer_class", "CompactReplayBuffer")
    text = "Store each next observation, and each frame of a stack, only once. The samples stay the same."
    step = Step("CompactReplayBuffer", text, Effect(host=lambda each: 0.51 if each is line else 1), spelling)
    return Lever(f"edit:{scene.label(source, calls[0])}:replay_buffer_class", [step])
