"""Picks a few of a test's cases, which are dicts of parameters. Every worker must pick the same."""

import itertools
import random


def _combinations(parameters, size):
    values = sorted((name, repr(value)) for name, value in parameters.items())
    return set(itertools.combinations(values, min(size, len(values))))


def covering(cases):
    """Indices of cases that hold every pair of the parameters' values."""
    pairs = [_combinations(case, 2) for case in cases]
    missing, chosen, start = set().union(*pairs), set(), 0
    while missing:
        # Ties go to the case after the last pick, so that no value is always the one to win them.
        order = [*range(start, len(cases)), *range(start)]
        best = max(order, key=lambda index: len(pairs[index] & missing))
        chosen.add(best)
        missing -= pairs[best]
        start = best + 1
    return chosen


def varied(cases, count, seed):
    """Indices of at most `count` cases, each with as many new values as can be."""
    values = [_combinations(case, 1) for case in cases]
    left, seen, chosen = random.Random(seed).sample(range(len(cases)), len(cases)), set(), set()
    while left and len(chosen) < count:
        best = max(left, key=lambda index: len(values[index] - seen))
        left.remove(best)
        chosen.add(best)
        seen |= values[best]
    return chosen
