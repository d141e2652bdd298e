"""Under Landlock, answers the calls by which native code and other programs would change protected files.

A file that they open for writing, as a shell does for `>`, is the Python overlay's copy. Any other change is refused,
and listed for the report. Whatever this lets run is still subject to Landlock.
"""

import contextlib
import errno
import os
import select
import time
from stat import S_ISREG, S_ISSOCK

from whyoom.launch.guard.seccomp import Listener, Request
from whyoom.runtime.process.write_guard import calls, tree, zones
from whyoom.runtime.process.write_guard.plan import Plan, is_library_bytecode, rule_for

_MOST_LISTED = 1000
_CLOCK_TICK = 0.02  # files are stamped by a coarse clock
_OWN_NAMES = ("/proc/", "/dev/fd/", "/dev/std")  # which would mean this process's here


class Supervisor:
    def __init__(self, folder: str, plan: Plan) -> None:
        tree.begin(folder)
        zones.begin(plan)
        self._list = os.path.join(folder, "refused")
        self._projects = plan.projects
        self._rules = dict.fromkeys(plan.caches, "cache") | dict.fromkeys(plan.real, "real")
        self._rules |= dict.fromkeys([*plan.projects, *plan.hidden], "protected")
        self._began = time.time() - _CLOCK_TICK
        self._refused: set[str] = set()

    def serve(self, listener: Listener) -> None:
        """Until the job's last process has gone."""
        waiting = select.poll()
        waiting.register(listener.descriptor, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            with contextlib.suppress(OSError):  # the caller was killed
                request = listener.receive()
                try:
                    self._answer(listener, request)
                except Exception as failure:  # every call must get an answer
                    listener.answer(request, getattr(failure, "errno", None) or errno.EACCES)

    def _answer(self, listener: Listener, request: Request) -> None:
        follow = request.action in ("open", "alter")
        places = (_resolved(path, follow) for path in request.paths if not path.startswith(_OWN_NAMES))
        path = next((place for place in places if not self._is_real(place)), None)
        if path is None:
            listener.let_run(request)
        elif is_library_bytecode(path, self._projects):  # Python does without
            listener.answer(request, errno.EACCES)
        elif request.action == "open" and _is_plain(request.paths[0]):
            descriptor = calls.os_open(request.paths[0], request.flags, request.mode)
            try:
                listener.answer_with_file(request, descriptor)
            finally:
                os.close(descriptor)
        elif request.action == "create" and os.path.lexists(path):
            listener.answer(request, errno.EEXIST)
        elif request.action == "remove" and S_ISSOCK(os.lstat(path).st_mode):  # its name must be free to bind again
            os.unlink(path)
            listener.answer(request)
        elif request.action == "alter" and tree.find(path).upper:  # as `chmod +x` on what the shell just wrote
            listener.answer(request)
        else:
            self._refuse(path)
            listener.answer(request, errno.EACCES)

    def _is_real(self, path: str) -> bool:
        rule = rule_for(path, self._rules)
        if rule == "cache":
            return not os.path.lexists(path) or os.lstat(path).st_ctime >= self._began
        return rule == "real"

    def _refuse(self, path: str) -> None:
        if path not in self._refused and len(self._refused) < _MOST_LISTED:
            self._refused.add(path)
            with open(self._list, "ab") as file:
                file.write(os.fsencode(path) + b"\0")


def _resolved(path: str, follow: bool) -> str:
    folder, name = os.path.split(path.rstrip("/"))
    return os.path.realpath(path) if follow else os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _is_plain(path: str) -> bool:
    """A file, or nothing yet. Opening a pipe would keep this thread waiting."""
    mode = tree.find(path).mode
    return not mode or S_ISREG(mode)
