"""Set whyoom's times beside those published from real cards, on models that the constants were not fitted on.

The tables are in shared/published beside the checkout. The first run simulates their jobs, in about 45 minutes.
"""

import argparse
from collections import defaultdict
from itertools import combinations
from statistics import median

import fit_times
import timed

from whyoom.analysis.time import costs, kernels

TIE = 1.03  # real times that are nearer than this have no order


def report(name, found):
    errors = [seconds / row.seconds - 1 for row, seconds, _ in found]
    inside = sum(low <= row.seconds <= high for row, _, (low, high) in found) / len(found)
    widest = median(high / low for *_, (low, high) in found)
    rivals = [abs(row.rival / row.seconds - 1) for row, *_ in found if row.rival]
    rival = f"{median(rivals):.1%}" if len(rivals) == len(found) else ""
    figures = f"{median(map(abs, errors)):.1%} | {median(errors):+.1%} | {inside:.0%} | {widest:.2f}"
    print(f"| {name} | {len(found)} | {figures} | {rival} |")


def order(name, found):
    """By time for a token, as the sources give it."""
    rates = [(row.case, row.seconds / row.tokens, seconds / row.tokens) for row, seconds, _ in found]
    pairs = [(one, other) for one, other in combinations(rates, 2) if not 1 / TIE < one[1] / other[1] < TIE]
    wrong = [f"{one[0]} and {other[0]}" for one, other in pairs if (one[1] < other[1]) != (one[2] < other[2])]
    print(f"\n{name}: {len(pairs) - len(wrong)} of {len(pairs)} pairs are in order. Not: {', '.join(wrong) or 'none'}.")
    print(", ".join(f"{row.case}: {1000 * seconds:.0f} ms for {1000 * row.seconds:.0f}" for row, seconds, _ in found))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--left-out", action="store_true", help="fit anew without three cards, and report on those")
    parser.add_argument("--one-in", type=int, default=1, metavar="N", help="take only one in so many of timm's models")
    options = parser.parse_args()
    left_out, measurements = options.left_out, list(timed.measurements(options.one_in))
    if left_out:
        constants = fit_times.fit([each for each in measurements if each[0].card not in timed.LEFT_OUT])
        costs.fitted = lambda: constants
    groups = defaultdict(list)
    for row, calls in measurements:
        if not row.is_fitted and (row.card in timed.LEFT_OUT or not left_out):
            launches = [(kernel, count) for call, count in calls for kernel in kernels.of(call)]
            found = row, costs.total(launches, timed.card(row.card)), costs.interval(launches, timed.card(row.card))
            names = [row.source, f"{row.source}, {row.card}"] if "timm infer" in row.source else [row.source]
            for name in (*names, "~ All", *["~ All training"] * (not row.source.endswith(("infer", "compiled")))):
                groups[name].append(found)
    print("| Source | Rows | Median error | Bias | In the interval | Top / bottom | NeuSight's error |")
    for name, found in sorted(groups.items()):
        report(name.removeprefix("~ "), found)
    for name, found in groups.items():
        if all(row.tokens for row, *_ in found):
            order(name, found)


if __name__ == "__main__":
    main()
