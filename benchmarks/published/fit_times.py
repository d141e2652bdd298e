"""Fit the constants of whyoom's times to the rows that `timed` marks as fitted, and write them into the package.

Each constant is drawn towards its first guess, so that one which the rows say little of stays there.
"""

import argparse
import itertools
import json
from collections import Counter, defaultdict

import numpy as np
import timed
from scipy.optimize import least_squares

from whyoom.analysis.time import costs, kernels
from whyoom.analysis.time.kernels import Kernel
from whyoom.core.catalog.rates import Rates

# For each kind, factors on its work and on its traffic. Work is in operations, or else in cycles of one SM an element.
PRODUCTS = {
    "product": 1.1, "unaligned product": 2.5, "convolution": 1.2, "pointwise convolution": 1.2, "grouped": 2,
    "convolution backward": 1.5, "attention": 1.4, "efficient attention": 2.5,
}  # fmt: skip
SWEEPS = {
    "elementwise": 0.1, "cast": 0.3, "strided": 0.5, "transposing": 1, "reduction": 0.3, "norm": 0.5, "softmax": 0.5,
    "window": 1, "window backward": 2, "layout": 0.3, "pointwise layout": 0.3, "layout backward": 0.3, "compiled": 0.2,
    "batch norm": 0.3, "batch norm channels last": 0.3, "batch norm training": 0.5,
    "batch norm training channels last": 0.5, "depthwise": 0.15, "depthwise backward": 0.2,
    "depthwise channels last": 0.05, "depthwise channels last backward": 0.1,
}  # fmt: skip
# Their traffic is held near the bandwidth. Sums over whole models cannot tell it from their
# neighbours', and other jobs consist of little else.
STREAMING = ("elementwise", "cast", "strided", "compiled", "product", "pointwise convolution", "batch norm", "norm")
GUESS = {
    "launch": 4.0,  # microseconds
    "overlap": 4.0,  # 1 adds work and traffic, and infinity takes the larger
    "tail": 0.5,  # of a wave of blocks, in which SMs stand idle
    "cache": 0.6,  # of the traffic's time, that is saved when all fits in L2
    "boost": 1.05,  # by which GeForce cards pass their data sheets' clocks
    "process": 1.0,  # the power of nanometres by which energy rises
    "picojoules": {"half": 0.7, "float32": 5.0, "element": 200.0, "gddr": 150.0, "hbm": 70.0},  # work at 5 nm
    "float32": {"narrow": 0.95, "wide": 0.75},  # of the peak, without tensor cores
    "kinds": {kind: [work, 1.05 if kind in STREAMING else 1.2] for kind, work in (PRODUCTS | SWEEPS).items()},
}
PULL = 0.2  # of a constant towards its guess, against one row's error, both as logarithms
TYPICAL_ERROR = 0.05


def flat(tree):
    parts = tree.values() if isinstance(tree, dict) else tree
    return [tree] if isinstance(tree, int | float) else [leaf for each in parts for leaf in flat(each)]


def shaped(tree, leaves):
    if isinstance(tree, dict):
        return {name: shaped(each, leaves) for name, each in tree.items()}
    return [shaped(each, leaves) for each in tree] if isinstance(tree, list) else next(leaves)


class Batch:
    """All kernels of many rows, as arrays."""

    def __init__(self, measurements):
        self.rows, found = [row for row, _ in measurements], []
        for number, (row, calls) in enumerate(measurements):
            counts = Counter()
            for call, count in calls:
                for kernel in kernels.of(call):
                    counts[kernel] += count
            found += [(number, count, timed.card(row.card), kernel) for kernel, count in counts.items()]
        numbers, counts, cards, launched = zip(*found, strict=True)
        self.numbers, self.counts = np.array(numbers), np.array(counts)
        self.kernel = Kernel(*map(np.array, zip(*launched, strict=True)))
        self.card = Rates(*map(np.array, zip(*cards, strict=True)))
        self.kinds, self.kind = np.unique(self.kernel.kind, return_inverse=True)
        self.units = defaultdict(lambda: len(self.units))
        self.unit = np.array([self.units[kernel.unit, card] for kernel, card in zip(launched, cards, strict=True)])

    def each_kernel(self, constants):
        speed = costs.Speed(*np.array([costs.speed(*each, constants) for each in self.units])[self.unit].T)
        work, traffic = np.array([costs.factors(each, constants) for each in self.kinds])[self.kind].T
        return self.counts * costs.duration(self.kernel, self.card, speed, work, traffic, constants)

    def seconds(self, constants):
        return np.bincount(self.numbers, self.each_kernel(constants))


def fit(measurements):
    batch, guess = Batch([each for each in measurements if each[0].is_fitted]), np.log(flat(GUESS))
    real, sizes = np.array([row.seconds for row in batch.rows]), Counter(row.source for row in batch.rows)
    weights = np.array([(100 / sizes[row.source]) ** 0.25 for row in batch.rows])  # so that small sources are heard

    pulls = shaped(GUESS, itertools.repeat(PULL)) | {"launch": 5 * PULL}
    pulls["kinds"] |= {kind: [PULL, 10 * PULL] for kind in STREAMING}
    pulls = np.array(flat(pulls))

    def errors(logs):
        off = np.log(batch.seconds(shaped(GUESS, iter(np.exp(logs)))) / real)
        softened = off / (1 + (off / TYPICAL_ERROR) ** 2) ** 0.25  # an outlier counts by its size, not its square
        return np.concatenate([weights * softened, pulls * (logs - guess)])

    logs = least_squares(errors, guess, ftol=1e-3).x
    return shaped(GUESS, (float(f"{each:.3g}") for each in np.exp(logs)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    constants = fit(list(timed.measurements()))
    kinds = ",\n".join(f"    {json.dumps(kind)}: {each}" for kind, each in constants.pop("kinds").items())
    rest = "".join(f"  {json.dumps(name)}: {json.dumps(each)},\n" for name, each in constants.items())
    with open(costs.FILE, "w") as file:
        file.write(f'{{\n{rest}  "kinds": {{\n{kinds}\n  }}\n}}\n')


if __name__ == "__main__":
    main()
