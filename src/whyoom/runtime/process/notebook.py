"""Runs a notebook's cells in order, as Jupyter's "Run All" does. Run as `python -m ... NOTEBOOK ARG...`.

A cell's code has the file name `NOTEBOOK:cell N`, so a place reads `train.ipynb:cell 3:5`. Cells count from 1, text
cells included.
"""

import linecache
import os
import re
import sys
from typing import Any

from whyoom.core.notebooks import cells
from whyoom.runtime.process import session, stages

# These only time or hide what they run, and would compile it under a name of their own, with no lines to blame.
_WRAPPING_CELL = re.compile(r"\A(\s*)%%(time|timeit|prun)\b.*|\A(\s*)%%capture[ \t]*(?=\n)")
_WRAPPING_LINE = re.compile(r"^([ \t]*)%time[ \t]+(?!-)", re.MULTILINE)


def _new_shell() -> Any:
    from IPython.core.compilerop import CachingCompiler
    from IPython.core.inputtransformer2 import leading_empty_lines
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class _Compiler(CachingCompiler):  # type: ignore[misc]
        cell: str | None = None

        def get_code_name(self, *arguments: Any) -> Any:
            name, self.cell = self.cell, None  # a magic may run further code, which is not the cell's text
            return name or super().get_code_name(*arguments)

    class Shell(InteractiveShell):  # type: ignore[misc]
        system = InteractiveShell.system_raw
        failure: BaseException | None = None

        def enable_gui(self, gui: object = None) -> None:
            """For `%matplotlib`. There is no window."""

        def _showtraceback(self, _kind: object, error: BaseException, _text: object) -> None:
            """Kept to be raised again, since `%run` would carry on."""
            self.failure = error

    shell = Shell.instance(
        config=Config({"HistoryManager": {"enabled": False}}),
        ipython_dir=session.settings.folder,
        compiler_class=_Compiler,
    )
    shell.input_transformer_manager.cleanup_transforms.remove(leading_empty_lines)  # which would renumber the lines
    return shell


def main() -> None:
    del sys.argv[0]
    path = os.path.abspath(sys.argv[0])
    code = cells(path)
    os.chdir(os.path.dirname(path))
    sys.path[0] = ""
    os.environ.setdefault("MPLBACKEND", "agg")  # or `show()` would wait for its window to be closed
    stages.follow_children()
    hook, shell = sys.excepthook, _new_shell()
    sys.excepthook = hook  # on Python 3.10, IPython brings a backport that prints our frames
    for number, text in code.items():
        following = next((later for later in code if later > number), None)
        session.leave_unrun(None if following is None else f"{path}:cell {following}:1")
        text = _WRAPPING_LINE.sub(r"\1", _WRAPPING_CELL.sub(lambda match: match[1] or match[3] or "", text))
        shell.compile.cell = name = f"{path}:cell {number}"
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        result = shell.run_cell(text.lstrip() if text.lstrip().startswith("%%") else text, store_history=True)
        result.raise_error()
        if shell.failure is not None:
            raise shell.failure


if __name__ == "__main__":
    main()
