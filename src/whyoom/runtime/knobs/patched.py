"""Shows the job the patched copies of its files, under the overlay that is written in Python.

Under the kernel's, the launcher has mounted each copy on its file. The real files are never opened for writing.
"""

import os
import posix
import shutil
import sys

from whyoom.runtime.process import session

_RUNNER = (
    "import sys; del sys.argv[0]; __file__ = {0!r}; sys.path[0] = {1!r}; "
    "exec(compile(open(__file__, 'rb').read(), __file__, 'exec'))"
)


def install() -> None:
    from whyoom.runtime.process.write_guard import tree

    if not tree.store:
        return
    for path, copy in session.settings.patched:
        if not (node := tree.find(path)).upper:
            shutil.copy(copy, spare := tree.spare_location())
            posix.rename(spare, tree.upper_location(node))
            tree.changed()
    # Python itself opens the script that it is started with, past the overlay.
    script = os.path.realpath(sys.argv[0])
    if script in dict(session.settings.patched):
        options = sys.orig_argv[1 : -len(sys.argv)]
        runner = _RUNNER.format(os.path.abspath(sys.argv[0]), os.path.dirname(script))
        os.execv(sys.executable, [sys.executable, *options, "-c", runner, *sys.argv])
