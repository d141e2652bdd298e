"""Has the script, the user's modules and libraries' training loops rewritten as they are loaded."""

import os
import re
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from whyoom.runtime.process import frames, patches, session
from whyoom.runtime.process.imports import after_import

# A function that is running cannot be rewritten, so one that may hold a training loop is done at once. This is only a
# hint: if a job turns out to spend its time in another library loop, it is run again with that one's file as well.
_MAY_TRAIN = re.compile(r"train|(?<!sk)learn|runner|algo|loop|agent|evaluation|baselines")
_LONG_LOOP = re.compile(
    rb"^ *(while |for [^\n]*(epoch|step|iter|episode|batch|loader|collector|progress|pbar|tqdm|trange))", re.MULTILINE
)


def install() -> None:
    patches.wrap(SourceFileLoader, "get_code", _instrumenting)
    after_import("runpy", lambda runpy: patches.replace(runpy, "compile", _compile))
    after_import("numba.core.bytecode", _plain_for_numba)
    after_import("IPython.core.compilerop", _instrument_cells)
    if sys.argv and sys.argv[0] not in ("", "-", "-c", "-m") and not sys.flags.inspect:
        sys.path_hooks.append(_claim_script)  # after the hook for zip files


def _compile(text: str | bytes, file: str, _mode: str = "exec", **_: Any) -> CodeType:
    from whyoom.runtime.loops import compiling

    return compiling.whole(text, os.fspath(file))


def _instrumenting(get_code: Callable[..., CodeType]) -> Callable[..., CodeType]:
    def instrumented(loader: SourceFileLoader, name: str) -> CodeType:
        file, name = os.fspath(loader.path), str(name)
        if name.startswith("whyoom") or (name.startswith("torch.") and not name.startswith("torch.optim.")):
            return get_code(loader, name)
        if name != "torch" and frames.owners[file] == frames.USER:
            return _compile(loader.get_data(file), file)
        code = get_code(loader, name)
        return _with_loops(code, loader.get_data(file)) if frames.package_path(file) and name != "torch" else code

    return instrumented


def _with_loops(code: CodeType, data: bytes) -> CodeType:
    file, is_known = code.co_filename, code.co_filename in session.settings.looping
    may_train = b"import torch" in data or b"from torch" in data or _MAY_TRAIN.search(frames.package_path(file) or "")
    lines = [data.count(b"\n", 0, each.start()) + 1 for each in _LONG_LOOP.finditer(data)] if may_train else []
    if not lines and not is_known:
        return code
    from whyoom.runtime.loops import compiling

    return compiling.spliced(code, compiling.units(file, None if is_known else lines, code.co_flags))


def _instrument_cells(compilerop: ModuleType) -> None:
    from whyoom.runtime.loops import compiling, source

    @patches.around(compilerop.CachingCompiler, "ast_parse")
    def parse(real: Callable[..., Any], compiler: Any, text: str, filename: str = "", symbol: str = "exec") -> Any:
        tree = real(compiler, text, filename or "<unknown>", symbol)
        if not filename or symbol != "exec":  # the code of a magic
            return tree
        source.texts[filename] = text
        return compiling.rewritten(tree, filename)


def _plain_for_numba(bytecode: ModuleType) -> None:
    from whyoom.runtime.loops import compiling

    @patches.around(bytecode, "get_code_object")
    def plain(get: Callable[[object], CodeType], function: object) -> CodeType:
        compiling.make_plain(function)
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
        main.update(__file__=path, __loader__=loader)
        if sys.version_info < (3, 15):
            main["__cached__"] = None
        exec(_compile(loader.get_data(path), path), main)

    patches.replace(runpy, "_run_module_as_main", run)
    own = patches.applied()[-1:]
    return run
