"""A library whose one loop both trains and validates, and whose early stopping is a message to it."""

import torch


class Engine:
    def __init__(self, step, after_epoch=torch.cuda.synchronize):
        self.step, self.after_epoch, self.epoch, self.is_done = step, after_epoch, 0, False

    def run(self, epochs, steps):
        while self.epoch < epochs and not self.is_done:
            self.epoch += 1
            list(self._run_epoch(steps))
            self.after_epoch()

    def _run_epoch(self, steps):
        for _ in range(steps):
            yield from self._pauses()
            self.step()
            if self.is_done:
                break
            yield from self._pauses()

    def _pauses(self):
        return ()

    def finish(self):
        self.is_done = True


class Patience:
    def __init__(self, engine):
        self.engine, self.best, self.bad = engine, float("inf"), 0

    def __call__(self, loss):
        if loss >= self.best:
            self.bad += 1
            if self.bad >= 3:
                self.engine.finish()
        else:
            self.best = loss
            self.bad = 0
