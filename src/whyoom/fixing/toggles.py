"""The truth values and devices that a job is set up with, each with the way in which this job spells another."""

import ast
import functools
import importlib.util
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from whyoom.core.capture.events import Switch
from whyoom.fixing import settings
from whyoom.fixing.job import Edit, Spelling
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import Source, keyword, last_name

Value = bool | str

_KEY = re.compile(r"""^[ \t]*["']?([\w.-]+)["']?[ \t]*[:=][ \t]*["']?(true|false|cuda(?::\d+)?)\b""", re.M | re.I)
_TRUTHS: dict[str, Value] = {"true": True, "false": False}
_CALLS = 4  # whose functions are looked up


class Toggle(NamedTuple):
    knob: str
    label: str  # as the user would look for it
    name: str  # in snake case
    value: Value
    spell: Callable[[Value], Spelling]


def of(scene: Scene) -> list[Toggle]:
    """Of several with one name, the one that overrides the others."""
    found: dict[str, Toggle] = {}
    for toggle in (*_flags(scene), *_words(scene), *_keys(scene), *_left_out(scene), *_literals(scene)):
        found.setdefault(toggle.name, toggle)
    return list(found.values())


def _flags(scene: Scene) -> Iterator[Toggle]:
    def spell(switch: Switch, value: Value) -> Spelling:
        return settings.flag(scene, switch.flag, "" if switch.bare else value)

    for each in reversed(scene.timeline.said(Switch)):
        name, value = settings.snake(each.flag).rpartition(".")[2], _TRUTHS.get(each.value.lower(), each.value)
        yield Toggle(
            f"{'edit' if each.bare else 'arg'}:{each.flag}", each.flag, name, value, functools.partial(spell, each)
        )


def _words(scene: Scene) -> Iterator[Toggle]:
    """What the command line gives to a launcher, or to an installed program."""
    for flag, value in re.findall(r"(--[\w-]+)[ =](true|false)\b", " ".join(scene.job.argv), re.I):
        spell = functools.partial(settings.flag, scene, flag)
        yield Toggle(f"arg:{flag}", flag, settings.snake(flag), _TRUTHS[value.lower()], spell)


def _keys(scene: Scene) -> Iterator[Toggle]:
    def spell(path: str, span: tuple[int, int], value: Value) -> Spelling:
        return [Edit(path, *span, str(value).lower())]

    for path, text in scene.configs.items():
        for match in _KEY.finditer(text):
            key, file = match[1], scene.job.name(path)
            value = _TRUTHS.get(match[2].lower(), match[2])
            yield Toggle(
                f"edit:{file}:{key}",
                f"{key} in {file}",
                settings.snake(key),
                value,
                functools.partial(spell, path, match.span(2)),
            )


def _literals(scene: Scene) -> Iterator[Toggle]:
    def spell(source: Source, node: ast.expr, value: Value) -> Spelling:
        return source.replace(node, _code(value))

    for source in scene.sources:
        given = sorted(
            settings.named_values(source), key=lambda each: isinstance(source.parent(each[1]), ast.arguments)
        )
        for name, node, _ in given:
            if name and (value := _value(node)) is not None:
                where = scene.label(source, node)
                yield Toggle(
                    f"edit:{where}:{name}",
                    f"{name} at {where}",
                    settings.snake(name),
                    value,
                    functools.partial(spell, source, node),
                )


def _left_out(scene: Scene) -> Iterator[Toggle]:
    """Arguments that the job leaves at their defaults, where it calls a library that asks for much memory."""

    def spell(source: Source, call: ast.Call, name: str, value: Value) -> Spelling:
        return source.with_keyword(call, name, _code(value))

    sites = (part.site for part in scene.paper.parts if part.is_passing and part.site.library)
    lines = dict.fromkeys((scene.place_of(site), (site.library or "").partition("/")[0]) for site in sites)
    for place, package in list(lines)[:_CALLS]:
        if place and (source := scene.source(place[0])):
            for call in source.at(place[1], ast.Call):
                for name, default in _defaults(package, last_name(call)).items():
                    if not keyword(call, name):
                        where = scene.label(source, call)
                        yield Toggle(
                            f"edit:{where}:{name}",
                            f"{name} at {where}",
                            name,
                            default,
                            functools.partial(spell, source, call, name),
                        )


@functools.cache
def _defaults(package: str, function: str) -> dict[str, Value]:
    """Of a function, method or class that one of the package's files defines, read without importing it."""
    spec = importlib.util.find_spec(package) if package.isidentifier() and function else None
    files = [file for folder in (spec and spec.submodule_search_locations) or () for file in Path(folder).rglob("*.py")]
    if len(files) > 1000:  # as many would take seconds, and define most names more than once
        return {}
    for data in map(Path.read_bytes, files):
        if re.search(rb"(def|class) %s\b" % re.escape(function.encode()), data):
            own = (each for each in ast.walk(ast.parse(data)) if getattr(each, "name", None) == function)
            listed = next((node for each in own for node in ast.walk(each) if isinstance(node, ast.arguments)), None)
            if listed is not None:
                pairs = [
                    *zip(reversed(listed.args), reversed(listed.defaults), strict=False),
                    *zip(listed.kwonlyargs, listed.kw_defaults, strict=True),
                ]
                return {each.arg: value for each, node in pairs if node and (value := _value(node)) is not None}
    return {}


def _value(node: ast.expr) -> Value | None:
    if isinstance(node, ast.Constant) and (type(node.value) is bool or str(node.value).startswith("cuda")):
        return node.value if isinstance(node.value, bool) else str(node.value)
    return "cuda" if last_name(node).lower() in ("device", "dev") and "cpu" not in ast.unparse(node) else None


def _code(value: Value) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value)
