"""Records a stretch of this very process, doing for it what the launcher and start-up do for a job."""

import contextlib
import os
from collections.abc import Iterator

from whyoom.core.capture.events import Outcome
from whyoom.core.settings import Settings
from whyoom.runtime.observe import extensions, recorder
from whyoom.runtime.process import crashes, ledger, session


@contextlib.contextmanager
def recording(settings: Settings) -> Iterator[None]:
    from whyoom.runtime.observe.recorder import hooks  # imports torch

    joining = settings.variables(os.environ)  # for child processes
    before = {name: os.environ.get(name) for name in joining}
    session.begin(settings)
    out = session.writer()
    os.environ.update(joining)
    recorder.install()
    status = 0
    try:
        yield
    except Exception as error:
        status = 1
        crashes.record(error)
        raise
    except KeyboardInterrupt:
        status = -1
        raise
    finally:
        extensions.check_loaded()
        hooks.finish()
        ledger.leave()
        session.end()
        out.write(Outcome(out.now(), "interrupted" if status < 0 else "exited", status))
        out.close()
        for name, value in before.items():
            if os.environ.get(name) == joining[name]:  # unless the block set its own
                os.environ.pop(name) if value is None else os.environ.update({name: value})
