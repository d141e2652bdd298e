"""Starts whyoom in each of the job's processes. The launcher puts this folder first on PYTHONPATH.
Where that is lost, whyoom.pth puts it on `sys.path`.

A child may run any Python, so this file must parse in all of them, 2.7 included.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _start_whyoom():  # type: () -> None
    # Found by place, since this Python may lack whyoom or have another version of it.
    sys.path.insert(0, os.path.normpath(os.path.join(_FOLDER, "..", "..", "..")))
    try:
        __import__("whyoom")
    finally:
        del sys.path[0]
    try:
        from whyoom.runtime import startup

        startup.start()
    except Exception:
        # Python would carry on without us, and the script would then write to the user's real files.
        sys.excepthook(*sys.exc_info())
        os._exit(70)


def _run_the_hidden_sitecustomize():  # type: () -> None
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
if sys.version_info >= (3, 10):
    _start_whyoom()
_run_the_hidden_sitecustomize()
