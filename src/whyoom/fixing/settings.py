"""The whole numbers that a job is set up with, each with the way in which this job spells a new value."""

import ast
import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from whyoom.core import libraries
from whyoom.core.capture import events
from whyoom.fixing.job import Edit, Export, Flag, Spelling, UnspellableError
from whyoom.fixing.scene import Scene
from whyoom.fixing.source import SCOPES, Source, defaults_of, keyword, last_name, lines_of, whole_number

_KEY = re.compile(
    r"""^([ \t]*)["']?([\w.-]+)["']?[ \t]*[:=][ \t]*(?:(?:!!\w+ )?(\d[\d_]*(?:e\d)?)[ \t]*(?:[,#\r]|$))?""",
    re.MULTILINE,
)
FOR_EVALUATION = re.compile(r"(?<![a-z])(test|val(?!ue)|eval|predict|infer)")
MAKES_SETTINGS = ("Config", "Arguments", "Args")  # how the names of such classes end
_FACTORIES = ("randint", "ones", "zeros", "full")
_WORD = re.compile(r"([-+]*[A-Za-z][\w.-]*)(?:=(\d+))?")


@dataclass(eq=False)
class Setting:
    knob: str
    label: str  # as the user would look for it
    name: str  # in snake case
    value: int
    spell: Callable[[int], Spelling]
    is_free: bool = True  # False for an argument deep in the code, which counts only if its name says what it is
    reaches: list[events.Knob] = field(default_factory=list)  # the libraries' arguments that it is passed to


def of(scene: Scene) -> list[Setting]:
    """What overrides comes first, and hides what it overrides: flags, then files that they name, then the code."""
    found: list[Setting] = []
    literals = list(_literals(scene))
    in_named = [each for each, path in literals if path in scene.named_files[1:]]
    for layer in (_seen(scene), _words(scene), _keys(scene), in_named, (each for each, _ in literals)):
        hidden = {name for each in found for name in (each.name, each.name.rpartition(".")[2])}
        found += [each for each in layer if each.name not in hidden]
    for knob in dict.fromkeys(each._replace(time=0) for each in scene.timeline.said(events.Knob)):
        if ":" not in knob.knob and knob.value is not None:
            with contextlib.suppress(UnspellableError):
                _trace(scene, knob, found)
    found += [*_shared_with_evaluation(scene, found), *_of_generation(scene)]
    for defaults in libraries.registered("defaults"):
        names = {each.name for each in found}
        found += [each for each in defaults(scene) if each.name not in names]
    options = scene.timeline.header.options
    fixed = {after.partition("=")[0] for flag, after in pairwise(options) if flag == "--set"}
    return [each for each in found if fixed.isdisjoint([each.knob, *(knob.knob for knob in each.reaches)])]


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name.lstrip("-+")).lower()


def flag(scene: Scene, name: str, value: object, *, joined: bool = False) -> Spelling:
    """Where the job gives it: on the command line, or in its shell script."""
    for word in scene.job.argv[1:]:
        if snake(given := word.partition("=")[0]) == snake(name) and (given != word or word.startswith("-")):
            return [Flag(given, str(value))]
    joined = joined or not name.startswith("-") or any(re.match(r"--[\w-]+=", word) for word in scene.job.argv)
    pattern = re.sub(r"(?<=[a-z])\\?[-_]", "[-_]", re.escape(name))
    scripts = [re.escape(os.path.basename(path)) for path in scene.named_files if path.endswith(".py")]
    for path, text in scene.shell_scripts.items():
        given_at = re.search(rf"^[^#\n]*?(?<!\S){pattern}(?:=|[ \t]+)\"?(?:(\d+)|\$\{{?(\w+))", text, re.MULTILINE)
        if given_at:
            return [Edit(path, *given_at.span(1), str(value))] if given_at[1] else variable(scene, given_at[2], value)
        if scripts and (script := re.search(rf"^[^#\n]*?(?:{'|'.join(scripts)})\"?(?=\s|$)", text, re.MULTILINE)):
            return [Edit(path, script.end(), script.end(), f" {name}{'=' if joined else ' '}{value}")]
    return [Flag(name, str(value), joined)]


def variable(scene: Scene, name: str, value: object) -> Spelling:
    """Of the environment. A shell script that sets it would override one from outside."""
    for path, text in scene.shell_scripts.items():
        if given := re.search(rf"^[^#\n]*?(?<!\S){re.escape(name)}=\"?([\w:.,]+)", text, re.MULTILINE):
            return [Edit(path, *given.span(1), str(value))]
    return [Export(name, str(value))]


def argument(scene: Scene, source: Source, call: ast.Call, knob: str, value: int) -> Setting:
    """One that the call leaves at its default, or gives as a number."""
    name = knob.rpartition(".")[2]
    label = f"{name} at {scene.label(source, call)}"
    return Setting(knob, label, name, value, lambda new: source.with_keyword(call, name, _number(new)))


def _number(value: int) -> str:
    return f"{value:_}" if value >= 100_000 else str(value)


def _seen(scene: Scene) -> Iterator[Setting]:
    """What a parser or `os.environ` gave the script. Of several parses, the last counts."""
    last = {each.knob: each.value for each in scene.timeline.said(events.Knob)}
    for knob, value in last.items():
        kind, _, name = knob.partition(":")
        if value is not None and kind in ("arg", "env"):
            spell = functools.partial(flag if kind == "arg" else variable, scene, name)
            yield Setting(knob, name, snake(name), value, spell)


def _words(scene: Scene) -> Iterator[Setting]:
    """What the command lines give, whatever parses them."""
    commands = [list(scene.job.argv), *((each.command or "").split() for each in scene.timeline.processes[:1])]
    found = {}
    for words in commands if scene.shell_scripts else commands[:1]:
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if match := _WORD.fullmatch(word):
                value = match[2] or (following if word.startswith("--") else "")
                if value.isdecimal():
                    found[match[1]] = int(value)
    for name, number in found.items():
        yield Setting(f"arg:{name}", name, snake(name), number, functools.partial(flag, scene, name))


def _keys(scene: Scene) -> Iterator[Setting]:
    """Of YAML, JSON and TOML files, as far as they have one key to a line."""
    for path, text in scene.configs.items():
        parents: dict[int, str] = {}  # by their indentation
        # A file may have a section for each task, of which the command line names one.
        chosen = {match[2] for match in _KEY.finditer(text) if not match[1]} & set(scene.job.argv)
        for match in _KEY.finditer(text):
            depth = len(match[1])
            parents = {at: key for at, key in parents.items() if at < depth} | {depth: match[2]}
            if match[3] and (not chosen or parents.get(0) in chosen):
                key, file = ".".join(parents.values()), scene.job.name(path)
                spell = functools.partial(in_text, path, match.span(3))
                yield Setting(f"edit:{file}:{key}", f"{key} in {file}", snake(key), int(float(match[3])), spell)


def in_text(path: str, span: tuple[int, int], value: object) -> Spelling:
    return [Edit(path, *span, str(value).lower())]


def _literals(scene: Scene) -> Iterator[tuple[Setting, str]]:
    """With its file. Those of one name and value in a file are one setting."""
    for source in scene.sources:
        alike: dict[tuple[str, int], list[ast.expr]] = {}
        constants = set()
        for name, node, is_constant in named_values(source):
            if name and (value := whole_number(node)):
                alike.setdefault((name, value), []).append(node)
                constants |= {name} if is_constant else set()
        file = scene.job.name(source.path)
        for (name, value), nodes in alike.items():
            if name in constants and _overrides_globals(scene):
                spell = functools.partial(flag, scene, f"--{name}", joined=True)
                yield Setting(f"arg:--{name}", f"--{name}", snake(name), value, spell), source.path
            else:
                label = name.replace("eval.", "the evaluation's ") + f" at {scene.label(source, nodes[0])}"
                knob = f"edit:{file}:{name}" + f":{nodes[0].lineno}" * (sum(each == name for each, _ in alike) > 1)
                spell = functools.partial(_in_code, source, nodes)
                yield Setting(knob, label, snake(name), value, spell, name in constants), source.path


def _in_code(source: Source, nodes: list[ast.expr], value: int) -> Spelling:
    return [edit for node in nodes for edit in source.replace(node, _number(value))]


def named_values(source: Source) -> Iterator[tuple[str, ast.expr, bool]]:
    """Each with whether it is a constant of the module or of a class."""
    assignments: list[ast.Assign | ast.AnnAssign] = [*source.every(ast.Assign), *source.every(ast.AnnAssign)]
    for assignment in assignments:
        target = assignment.targets[0] if isinstance(assignment, ast.Assign) else assignment.target
        pairs = [(target, assignment.value)]
        if isinstance(target, ast.Tuple) and isinstance(assignment.value, ast.Tuple):
            pairs = list(zip(target.elts, assignment.value.elts, strict=False))
        is_constant = isinstance(source.scope(assignment), SCOPES[0])
        yield from ((last_name(each), value, is_constant) for each, value in pairs if value)
    yield from ((_purpose(source, each) + (each.arg or ""), each.value, False) for each in source.every(ast.keyword))
    for table in source.every(ast.Dict):
        keyed = zip(table.keys, table.values, strict=True)
        yield from ((str(key.value), value, False) for key, value in keyed if isinstance(key, ast.Constant))
    for call in source.every(ast.Call):
        match call.args:  # as in `config.get("batch", 64)`, or where a parser of any kind is told of a flag
            case [ast.Constant(value=str(name)), value, *_] if name.isidentifier():
                yield name, value, False
        if last_name(call).endswith("DataLoader") and call.args[1:]:
            yield _purpose(source, call.args[1]) + "batch_size", call.args[1], False
    for listed in source.every(ast.arguments):
        yield from ((name, value, False) for name, value in defaults_of(listed))


def _purpose(source: Source, argument: ast.AST) -> str:
    """`eval.` for one of a loader that is only for evaluation, as its variable, its data or its function says."""
    call = source.parent(argument)
    if not isinstance(call, ast.Call) or not last_name(call).endswith("Loader"):
        return ""
    user = source.parent(call)
    near = [*getattr(user, "targets", ()), *call.args[:1]]
    names = [*map(last_name, near), getattr(user, "arg", None) or "", getattr(source.scope(call), "name", "")]
    if isinstance(user, ast.Call):  # as in `evaluate(loader)`, and `fit(model, training, validation)`
        earlier = user.args[: user.args.index(call)] if call in user.args else []
        names.append("eval" if any(last_name(each).endswith("Loader") for each in earlier) else last_name(user))
    return "eval." * (
        any(map(FOR_EVALUATION.search, names)) and not any("train" in name for name in names[: len(near)])
    )


def _shared_with_evaluation(scene: Scene, found: list[Setting]) -> Iterator[Setting]:
    """A loader for evaluation that takes the training's batch size can be given one of its own."""
    for source in scene.sources:
        for name, node, _ in named_values(source):
            origins = list(_origins(source, node, "")) if name == "eval.batch_size" and last_name(node) else []
            shared = next((each for each in found if each.name.rpartition(".")[2] in origins), None)
            if shared and not FOR_EVALUATION.search(shared.name) and not isinstance(node, ast.Call):
                where, spell = scene.label(source, node), functools.partial(_in_code, source, [node])
                yield Setting(
                    f"edit:{where}:{name}", f"the evaluation's batch_size at {where}", name, shared.value, spell
                )


def _of_generation(scene: Scene) -> Iterator[Setting]:
    """Numbers without a name: the shape of the prompts, and the bound of the loop that lengthens the cache."""
    cache = scene.run.cache
    if cache is None or cache.made.shape is None:
        return
    place = scene.place_of(cache.made.site)
    for source in scene.sources:
        unnamed: list[tuple[str, ast.expr]] = []
        for shape in (each for call in source.calls(*_FACTORIES) for each in (call, *call.args)):
            dims: list[ast.expr] = getattr(shape, "elts", None) or getattr(shape, "args", [])
            if len(dims) == 2 and whole_number(dims[0]) == cache.made.shape.dims[cache.axis == 0]:
                unnamed += [("batch", dims[0]), ("prompt_length", dims[1])]
        for loop in source.every(ast.For):
            if place and place[0] == source.path and place[1] in lines_of(loop) and last_name(loop.iter) == "range":
                unnamed += [("new_tokens", each) for each in getattr(loop.iter, "args", [])[-1:]]
        for name in dict(unnamed):
            nodes = [node for each, node in unnamed if each == name and (whole_number(node) or 0) > 1]
            if nodes := [node for node in nodes if whole_number(node) == whole_number(nodes[0])]:
                knob, label = f"edit:{scene.job.name(source.path)}:{name}", f"the {name.replace('_', ' ')}"
                spell = functools.partial(_in_code, source, nodes)
                yield Setting(
                    knob, f"{label} at {scene.label(source, nodes[0])}", name, whole_number(nodes[0]) or 0, spell
                )


def _overrides_globals(scene: Scene) -> bool:
    """Whether the command line shows that `--name=value` sets the script's variable of that name."""
    names = {match[1] for word in scene.job.argv if (match := re.match(r"--(\w+)=", word))}
    if not names or any(each.knob.startswith("arg:") for each in scene.timeline.said(events.Knob)):
        return False
    top = (each for source in scene.sources[:1] for each in source.tree.body if isinstance(each, ast.Assign))
    return names <= {last_name(node) for each in top for node in ast.walk(each.targets[0])}


def _trace(scene: Scene, knob: events.Knob, found: list[Setting]) -> None:
    """Follow a library's argument back from the call, to the setting that it comes from."""
    owner, _, name = knob.knob.partition(".")
    source, line = scene.source_at(scene.place(knob.where))
    calls = source.at(line, ast.Call)
    given = next(filter(None, (keyword(call, name) for call in calls)), None)
    by_position = [] if given else [each for call in calls if last_name(call) == owner for each in call.args]
    literal = next((each for each in by_position if whole_number(each) == knob.value), None)
    if literal and owner != "DataLoader":
        where, spell = scene.label(source, literal), functools.partial(_in_code, source, [literal])
        found.append(Setting(f"edit:{where}:{name}", f"{name} at {where}", name, knob.value or 0, spell))
        found[-1].reaches.append(knob)
        return
    origins = [origin for node in ([given] if given else by_position) for origin in _origins(source, node, name)]
    for origin in origins if given else [*origins, name]:  # the last as through `**config`
        named = [each for each in found if each.name.rpartition(".")[2] == origin]
        if setting := next((each for each in named if each.value == knob.value), named[0] if given and named else None):
            setting.reaches.append(knob)
            return
    names = (owner, *MAKES_SETTINGS) if owner.endswith(MAKES_SETTINGS) else (owner,)  # with its subclasses
    own = [call for call in calls if last_name(call).endswith(names)]
    if own and not given:  # the run fails if this repeats what a position or a `**` gives
        found.append(argument(scene, source, own[0], knob.knob, knob.value or 0))
        found[-1].reaches.append(knob)


def _origins(source: Source, node: ast.expr, name: str, depth: int = 3) -> Iterator[str]:
    """The names of the settings that a value may come from, the likeliest first."""
    if whole_number(node) is not None:
        yield snake(name)
    elif isinstance(node, ast.BinOp):
        yield from _origins(source, node.left, "", depth)
    elif isinstance(node, ast.Call):
        texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
        yield from (snake(text) for text in texts if isinstance(text, str))
        yield from (origin for each in node.args[:1] for origin in _origins(source, each, "", depth))
    elif own := last_name(node):
        yield snake(own)
        for other, value, _ in named_values(source) if depth else ():
            if other == own and value is not node:
                yield from _origins(source, value, own, depth - 1)
