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
from whyoom.fixing.job import Spelling
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import defaults_of, keyword, last_name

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
    for path, text in scene.configs.items():
        for match in _KEY.finditer(text):
            key, file, value = match[1], scene.job.name(path), _TRUTHS.get(match[2].lower(), match[2])
            spell = functools.partial(settings.in_text, path, match.span(2))
            yield Toggle(f"edit:{file}:{key}", f"{key} in {file}", settings.snake(key), value, spell)


def _in_code(where: str, name: str, value: Value, put: Callable[[str], Spelling]) -> Toggle:
    def spell(new: Value) -> Spelling:
        return put(f'"{new}"' if isinstance(new, str) else str(new))

    return Toggle(f"edit:{where}:{name}", f"{name} at {where}", settings.snake(name), value, spell)


def _literals(scene: Scene) -> Iterator[Toggle]:
    for source in scene.sources:
        given = settings.named_values(source)
        for name, node, _ in sorted(given, key=lambda each: isinstance(source.parent(each[1]), ast.arguments)):
            if name and (value := _value(node)) is not None:
                yield _in_code(scene.label(source, node), name, value, functools.partial(source.replace, node))


def _left_out(scene: Scene) -> Iterator[Toggle]:
    """Arguments that the job leaves at their defaults, where it calls a library that asks for much memory."""
    sites = (part.site for part in scene.paper.parts if part.is_passing and part.site.library)
    lines = dict.fromkeys((scene.place_of(site), (site.library or "").partition("/")[0]) for site in sites)
    for place, package in list(lines)[:_CALLS]:
        if place and (source := scene.source(place[0])):
            for call in source.at(place[1], ast.Call):
                for name, default in _defaults(package, last_name(call)).items():
                    if not keyword(call, name):
                        put = functools.partial(source.with_keyword, call, name)
                        yield _in_code(scene.label(source, call), name, default, put)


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
                return {name: value for name, node in defaults_of(listed) if (value := _value(node)) is not None}
    return {}


def _value(node: ast.expr) -> Value | None:
    if isinstance(node, ast.Constant) and (type(node.value) is bool or str(node.value).startswith("cuda")):
        return node.value if isinstance(node.value, bool) else str(node.value)
    return "cuda" if last_name(node).lower() in ("device", "dev") and "cpu" not in ast.unparse(node) else None
