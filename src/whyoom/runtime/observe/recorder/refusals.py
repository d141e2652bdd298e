"""Out-of-memory errors, written the moment that they are known to be the job's."""

import re

from whyoom.core.capture.events import Refusal
from whyoom.runtime.observe.recorder.joining import Request, is_convolution
from whyoom.runtime.observe.recorder.transcribing import Transcriber
from whyoom.runtime.process.output import RecordingWriter

_MOST = 100  # a loop may catch one at every step; after these, only one that ends the process is written
_OUT_OF_MEMORY = re.compile("out of memory|unable to find (an engine|a valid cuDNN)|NVML_SUCCESS == r", re.IGNORECASE)


class Refusals:
    def __init__(self, out: RecordingWriter) -> None:
        self._out = out
        self.count = 0
        self.figures: Refusal | None = None  # from the allocator's observer, for the next one
        self._doubtful: tuple[Request, Refusal | None, int] | None = None

    @property
    def too_many(self) -> bool:
        return self.count > _MOST

    def take(self, transcriber: Transcriber, request: Request) -> None:
        figures, self.figures = self.figures, None
        self._doubtful = request, figures, transcriber.requests
        # cuDNN catches these itself, and tries a plan with a smaller workspace.
        if not is_convolution(request.label):
            self.reached_python(transcriber)

    def reached_python(self, transcriber: Transcriber) -> None:
        if not self.too_many:
            self._confirm(transcriber)

    def crashed(self, transcriber: Transcriber, message: str) -> None:
        if _OUT_OF_MEMORY.search(message):
            self._confirm(transcriber)

    def _confirm(self, transcriber: Transcriber) -> None:
        doubtful, self._doubtful = self._doubtful, None
        if doubtful is not None and doubtful[2] == transcriber.requests:  # otherwise something got over it
            request, figures, _ = doubtful
            self._out.put((figures or Refusal(0))._replace(time=self._out.now()))
            transcriber.refuse(request)
            self._out.flush()
