"""Trainer's own switches, and the logits that it gathers over a whole evaluation."""

import ast
import importlib.util
from collections.abc import Iterator

from whyoom.core import libraries
from whyoom.core.capture.events import Knob, Switch
from whyoom.fixing import containers, settings
from whyoom.fixing.job import Spelling, UnspellableError
from whyoom.fixing.levers import EDIT, Lever, Step, recomputing, switches, where_spellable
from whyoom.fixing.paper import Effect, Part
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import Source, keyword, last_name, mentions

_OWNER, _BATCH = "TrainingArguments", "per_device_train_batch_size"
_CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")  # the second is deprecated beside the first


@libraries.register("levers")
def levers(scene: Scene) -> Iterator[Lever]:
    if _seen(scene, _BATCH):
        yield from _checkpointing(scene)
        yield from _predictions_only(scene)
        yield from _gathered_on_host(scene)
        yield from _reference_first(scene)
        name, effect = "bf16" if switches.has_bfloat(scene) else "fp16", switches.half_precision(scene, is_bfloat=False)
        yield from _switch(scene, name, True, effect, "Train in half precision", 2.0)
        text = "Keep the optimizer's state in 8 bits"
        yield from _switch(scene, "optim", "adamw_bnb_8bit", switches.eight_bit_state(scene), text, 1.3)
        text = "Fuse the last layer into the loss with Liger's kernels, which round otherwise and give no logits"
        yield from _switch(scene, "use_liger_kernel", True, _without_logits(scene), text, 0.3)
    if scene.uses("transformers"):
        yield from _quantized(scene)


def _seen(scene: Scene, name: str) -> Knob | None:
    return next((each for each in reversed(scene.timeline.said(Knob)) if each.knob == f"{_OWNER}.{name}"), None)


def _argument(scene: Scene, name: str, value: object) -> Spelling:
    """A flag where HfArgumentParser makes the arguments, and else a keyword of the class or of its subclass."""
    seen = _seen(scene, _BATCH)
    place = scene.place(seen and seen.where)
    if place and (source := scene.source(place[0])):
        for call in source.at(place[1], ast.Call):
            if last_name(call).endswith(settings.MAKES_SETTINGS) and call.lineno == place[1]:
                return source.with_keyword(call, name, f'"{value}"' if isinstance(value, str) else str(value))
    if not any(each.knob == f"arg:--{_BATCH}" for each in scene.timeline.said(Knob)):
        raise UnspellableError
    return settings.flag(scene, f"--{name}", value)


@where_spellable
def _switch(scene: Scene, name: str, value: object, effect: Effect | None, text: str, harm: float) -> Lever | None:
    if effect is None:
        return None
    step = Step(str(value), f"{text}: {name}={value}.", effect, _argument(scene, name, value), harm)
    return Lever(f"{_OWNER}.{name}", [step], changes_results=True)


def _checkpointing(scene: Scene) -> Iterator[Lever]:
    seen = {name: knob.value for name in _CHECKPOINTING if (knob := _seen(scene, name))}
    if seen and not any(seen.values()):
        texts = [*scene.job.argv, *(source.text for source in scene.sources), *scene.configs.values()]
        name = next((each for each in seen if any(each in text for text in texts)), next(iter(seen)))
        yield from recomputing.by_switch(
            scene, f"{_OWNER}.{name}", f"{name}=True", lambda: _argument(scene, name, True)
        )


def _without_logits(scene: Scene) -> Effect | None:
    """In training. Liger keeps a gradient of the last layer's weights instead, and a slice of the logits."""
    heads = (part for part in scene.paper.parts if part.is_passing and (part.site.module or "").endswith("lm_head"))
    words = max((part.dims[-1] for part in heads if part.dims), default=0)
    if not words or not importlib.util.find_spec("liger_kernel"):
        return None
    return Effect(
        lambda part: 0.1 if part.is_passing and part.dims[-1:] == [words] and part.site.phase != "evaluation" else 1
    )


@where_spellable
def _reference_first(scene: Scene) -> Lever | None:
    """TRL's preference trainers hold a frozen copy of a model that is tuned in full."""
    name = "precompute_ref_log_probs"
    weights = scene.paper.most_in(lambda part: part.state == "weights")
    gradients = scene.paper.most_in(lambda part: part.state == "gradients")
    has_it = scene.calls("DPOConfig", "KTOConfig") or any(
        each.flag == f"--{name}" for each in scene.timeline.said(Switch)
    )
    if not has_it or not 1.5 * gradients < weights < 3 * gradients:
        return None
    text = f"Score the data with the reference model before training, and keep no copy of it: {name}=True."
    step = Step("True", text, Effect(lambda part: 0.5 if part.state == "weights" else 1), _argument(scene, name, True))
    return Lever(f"{_OWNER}.{name}", [step], risk=2)


def _is_gathered(part: Part) -> bool:
    return not part.state and (part.site.library or "").startswith("transformers/trainer_pt_utils")


@where_spellable
def _gathered_on_host(scene: Scene) -> Lever | None:
    size = scene.paper.most_in(_is_gathered)
    effect = Effect(lambda part: not _is_gathered(part), adds_on_host=size)
    text = "Gather the evaluation's predictions in host memory: eval_accumulation_steps=1."
    step = Step("1", text, effect, _argument(scene, "eval_accumulation_steps", 1), 5 * EDIT)
    return Lever(f"{_OWNER}.eval_accumulation_steps", [step], claims=("predictions",)) if size else None


@where_spellable
def _predictions_only(scene: Scene) -> Lever | None:
    """Where the metric takes nothing from the logits but their argmax, that is done batch by batch."""
    for source in scene.sources:
        for call in source.every(ast.Call):
            metric = keyword(call, "compute_metrics")
            functions = [each for each in source.every(ast.FunctionDef) if each.name == last_name(metric)]
            if (
                len(functions) == 1
                and isinstance(metric, ast.Name)
                and not keyword(call, "preprocess_logits_for_metrics")
            ):
                if len(mentions(source.tree, metric.id)) > 1:
                    return None
                spelling = _without_argmax(source, functions[0])
                spelling += source.with_keyword(
                    call, "preprocess_logits_for_metrics", "lambda logits, _: logits.argmax(-1)"
                )
                effect = Effect(
                    lambda part: 0.001 if _is_gathered(part) else 1,
                    host=lambda line: 0.001 if (line.library or "").startswith("transformers/trainer") else 1,
                )
                text = f"Take the argmax of each batch's logits, which is all that `{metric.id}` uses of them."
                knob = f"edit:{scene.label(source, call)}:preprocess_logits_for_metrics"
                return Lever(knob, [Step("argmax", text, effect, spelling)], claims=("predictions",), risk=1)
    return None


def _without_argmax(source: Source, metric: ast.FunctionDef) -> Spelling:
    logits: list[ast.expr] = []
    for use in mentions(metric, metric.args.args[0].arg) if metric.args.args else ():
        match source.parent(use):
            case ast.Attribute(attr="predictions") | ast.Subscript(slice=ast.Constant(value=0)) as taken:
                logits.append(taken)
            case ast.Assign(targets=[ast.Tuple(elts=[variable, _])]):
                logits += containers.reads(source, variable)
            case ast.Attribute(attr="label_ids" | "inputs") | ast.Subscript(slice=ast.Constant(value=1)):
                pass
            case _:
                raise UnspellableError
    calls = containers.argmaxes(source, logits)
    if not calls or not {*calls.values()} <= {-1, 2}:
        raise UnspellableError
    return containers.without(source, calls)


@where_spellable
def _quantized(scene: Scene) -> Lever | None:
    """For a model that is frozen, or trained through adapters."""
    weights = scene.paper.most_in(lambda part: part.state == "weights")
    is_frozen = scene.paper.most_in(lambda part: part.state == "gradients") * 10 < weights
    calls = [(each, call) for each, call in scene.calls("from_pretrained") if "Model" in ast.unparse(call.func)]
    is_packed = any(
        part.state and part.request.shape and "int8" in part.request.shape.dtype for part in scene.paper.parts
    )
    if len(calls) != 1 or not is_frozen or is_packed or not importlib.util.find_spec("bitsandbytes"):
        return None
    source, call = calls[0]
    spelling = source.importing("transformers", "BitsAndBytesConfig")
    dtype = "bfloat16" if switches.has_bfloat(scene) else "float16"
    code = f'BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype="{dtype}")'
    spelling += source.with_keyword(call, "quantization_config", code)
    # Only linear layers are packed: not embeddings, nor experts that are fused into one tensor of three dimensions.
    effect = Effect(lambda part: 0.38 if part.state == "weights" and len(part.dims) <= 2 else 1)
    step = Step("4", "Load the frozen weights in 4 bits, with bitsandbytes.", effect, spelling, 2.4)
    return Lever(f"edit:{scene.label(source, call)}:quantization_config", [step], changes_results=True, risk=2)
