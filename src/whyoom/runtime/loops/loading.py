"""Has the script, the user's modules and libraries' training loops instrumented as they are loaded."""

import os
import re
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from whyoom.runtime.process import frames, patches
from whyoom.runtime.process.imports import after_import

# Instrumented code cannot use the bytecode cache, so of a library only the files that look as if they train are.
_MAY_TRAIN = re.compile(
    r"train|(?<!sk)learn|runner|algo|engine|loop|agent|solver|evaluation|baselines|sb3|rl_games|data_loader"
)
_LONG_LOOP = re.compile(rb"^ *(for|while) [^\n]*(epoch|step|iter|episode|batch|loader|done|True:)", re.MULTILINE)


def install() -> None:
    patches.wrap(SourceFileLoader, "get_code", _instrumenting)
    after_import("runpy", lambda runpy: patches.replace(runpy, "compile", _compile))
    after_import("numba.core.bytecode", _plain_for_numba)
    after_import("IPython.core.compilerop", _instrument_cells)
    if sys.argv and sys.argv[0] not in ("", "-", "-c", "-m") and not sys.flags.inspect:
        sys.path_hooks.append(_claim_script)  # after the hook for zip files


def _compile(text: str | bytes, file: str, _mode: str = "exec") -> CodeType:
    from whyoom.runtime.loops import instrument

    return instrument.compiled(text, os.fspath(file))


def _instrumenting(get_code: Callable[..., CodeType]) -> Callable[..., CodeType]:
    def instrumented(loader: SourceFileLoader, name: str) -> CodeType:
        file = os.fspath(loader.path)
        owner = frames.PLUMBING if str(name).partition(".")[0] in ("torch", "whyoom") else frames.owners[file]
        if owner in (frames.USER, frames.LIBRARY):
            text = loader.get_data(file)
            may_train = b".backward(" in text or _MAY_TRAIN.search(frames.package_path(file) or "")
            if owner == frames.USER or (may_train and _LONG_LOOP.search(text)):
                return _compile(text, file)
        return get_code(loader, name)

    return instrumented


def _instrument_cells(compilerop: ModuleType) -> None:
    from whyoom.runtime.loops import instrument, source

    @patches.around(compilerop.CachingCompiler, "ast_parse")
    def parse(real: Callable[..., Any], compiler: Any, text: str, filename: str = "", symbol: str = "exec") -> Any:
        tree = real(compiler, text, filename or "<unknown>", symbol)
        if not filename or symbol != "exec":  # the code of a magic
            return tree
        source.texts[filename] = text
        return instrument.rewritten(tree, filename)


def _plain_for_numba(bytecode: ModuleType) -> None:
    from whyoom.runtime.loops import instrument

    @patches.around(bytecode, "get_code_object")
    def plain(get: Callable[[object], CodeType], function: object) -> CodeType:
        instrument.make_plain(function)
        return get(function)


def _claim_script(path: str) -> Any:
    """Python compiles a script in C, unless a path hook claims it, as for a zip file. It then calls on runpy."""
    if sys._getframe().f_back is not None or not os.path.isfile(path) or path.endswith(".pyc"):
        raise ImportError
    sys.path_hooks.remove(_claim_script)  # only now: Python counts the hooks once, and then calls each in turn
    import runpy

    def run(*_: Any) -> None:
        patches.undo(own)
        del sys.path_importer_cache[path], sys.path[0]
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        main, loader = vars(sys.modules["__main__"]), SourceFileLoader("__main__", path)
        main.update(__file__=path, __cached__=None, __loader__=loader)
        exec(_compile(loader.get_data(path), path), main)

    patches.replace(runpy, "_run_module_as_main", run)
    own = patches.applied()[-1:]
    return run
