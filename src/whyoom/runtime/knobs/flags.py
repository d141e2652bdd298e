"""Knobs such as `arg:--batch-size`. This sees whether they are read.

The launcher has put them on the job's command line. Those that a shell script starts get them here.
"""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from whyoom.runtime.knobs.sightings import saw, saw_flag
from whyoom.runtime.process import patches
from whyoom.runtime.process.imports import after_import

if TYPE_CHECKING:
    from whyoom.core.changes import Change


def install(changes: list["Change"]) -> None:
    after_import("argparse", functools.partial(_watch_argparse, changes))
    after_import("tyro", _watch_tyro)
    after_import("click.core", _watch_click)
    after_import("hydra.core.utils", _watch_hydra)
    if changes:
        from whyoom.core.changes import with_flags

        changes = [change for change in changes if _is_given(change)]
        sys.argv[:] = with_flags(sys.argv, changes)
    if changes:
        patches.replace(sys, "argv", _Watched(sys.argv, changes))


def _is_given(change: "Change") -> bool:
    return any(word.partition("=")[0] == change.target for word in list.copy(sys.argv))


def _watch_argparse(changes: list["Change"], argparse: Any) -> None:
    @patches.around(argparse.ArgumentParser, "parse_known_args")
    def parse_watched(parse: Any, self: Any, args: Any = None, namespace: Any = None) -> Any:
        known = self._option_string_actions
        if missing := [each for each in changes if each.target in known and not _is_given(each) and _is_the_scripts()]:
            from whyoom.core.changes import with_flags

            args = with_flags(["", *(list.copy(sys.argv)[1:] if args is None else args)], missing)[1:]
        found, left_over = parse(self, args, namespace)
        # An installed trainer's count too. No launcher has a batch size.
        if _is_the_scripts() or any(re.search("batch.size$", flag) for flag in known):
            for action in self._actions:
                if action.option_strings:
                    flag = max(action.option_strings, key=lambda each: (not each.startswith("--no-"), len(each)))
                    saw_flag(flag, getattr(found, action.dest, None), bare=action.nargs == 0)
        for change in changes:
            action = self._option_string_actions.get(change.target)
            if action is not None:
                saw(change.knob, getattr(found, action.dest, None), changed=True)
            elif (
                change.value is not None
                and _is_given(change)
                and not any(word.partition("=")[0] == change.target for word in left_over)
            ):
                saw(change.knob, change.value, changed=True)  # taken by another spelling, or as Hydra takes its keys
        return found, left_over


def _watch_tyro(tyro: Any) -> None:
    @patches.around(tyro, "cli")
    def cli_watched(cli: Any, *args: Any, **kwargs: Any) -> Any:
        import dataclasses

        def fields(value: Any) -> dict[str, Any] | None:
            return vars(value) if dataclasses.is_dataclass(value) and hasattr(value, "__dict__") else None

        parsed = cli(*args, **kwargs)
        for key, value in _flat(parsed, fields):
            saw_flag(f"--{key.replace('_', '-')}", value, bare=type(value) is bool)
        return parsed


def _watch_click(click: Any) -> None:
    @patches.around(click.Command, "invoke")
    def invoke_watched(invoke: Any, self: Any, context: Any) -> Any:
        for option in self.params if _is_the_scripts() else ():
            if (flag := max(option.opts, key=len, default="")).startswith("-"):
                saw_flag(flag, context.params.get(option.name), bare=getattr(option, "is_flag", False))
        return invoke(self, context)


def _watch_hydra(utils: Any) -> None:
    @patches.around(utils, "run_job")
    def run_watched(run: Any, *args: Any, **kwargs: Any) -> Any:
        if (config := kwargs.get("config")) is not None:
            # Unresolved, so that a key which only refers to another is no knob.
            plain = sys.modules["omegaconf"].OmegaConf.to_container(config)
            plain.pop("hydra", None)
            for key, value in _flat(plain, lambda part: part if isinstance(part, dict) else None):
                saw_flag(key, value)
        return run(*args, **kwargs)


def _flat(tree: Any, members: Callable[[Any], dict[str, Any] | None], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in (members(tree) or {}).items():
        yield from _flat(value, members, f"{prefix}{key}.") if members(value) else [(f"{prefix}{key}", value)]


def _is_the_scripts() -> bool:
    """Launchers such as torchrun, and the workers of frameworks, have flags that are not the user's."""
    from whyoom.runtime.process import frames

    return frames.innermost(sys._getframe())[0] is not None


class _Watched(list[str]):
    """For scripts with another parser, or none. Those that know their flags refuse an unknown one themselves."""

    def __init__(self, words: list[str], changes: list["Change"]) -> None:
        super().__init__(words)
        self._changes = changes

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            self._read()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self._read()
        return super().__iter__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (self.copy(),)

    def _read(self) -> None:
        from whyoom.core.changes import flag_value
        from whyoom.runtime.process import frames

        file = sys._getframe(2).f_code.co_filename
        if file == "<string>" or frames.owners[file] != frames.PLUMBING:  # the first is code that is run with exec
            for change in self._changes:
                saw(change.knob, flag_value(self.copy(), change.target), changed=True)
