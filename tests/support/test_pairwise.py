"""The thinning of the suite loses no value of a parameter, and no pair of them."""

import itertools

import pytest

import pairwise


def cases_of(*sizes):
    return [dict(enumerate(values)) for values in itertools.product(*map(range, sizes))]


@pytest.mark.parametrize("sizes", [(5,), (13, 5)])
def test_one_or_two_parameters_keep_every_case(sizes):
    cases = cases_of(*sizes)
    assert pairwise.covering(cases) == set(range(len(cases)))


def test_more_parameters_keep_every_pair_in_few_cases():
    sizes = (2, 14, 5, 3)
    cases = cases_of(*sizes)
    kept = [cases[index] for index in pairwise.covering(cases)]
    for first, second in itertools.combinations(range(len(sizes)), 2):
        assert len({(case[first], case[second]) for case in kept}) == sizes[first] * sizes[second]
    assert len(kept) < len(cases) / 4


def test_a_few_cases_repeat_no_value_while_others_are_unused():
    cases = cases_of(2, 14, 3)
    samples = [pairwise.varied(cases, 4, seed) for seed in ("one test", "another")]
    assert samples[0] != samples[1]
    for sample in samples:
        assert [len({cases[index][name] for index in sample}) for name in range(3)] == [2, 4, 3]
    assert pairwise.varied([{}], 4, "") == {0}
