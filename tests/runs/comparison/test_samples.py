"""The intervals hold what they promise, on simulated threads."""

import json
from random import Random
from statistics import quantiles

import pytest

from runs.comparison.samples import BUCKETS, Sample, really_differ

TRIALS = 200


def sample_of(threads, random, is_time=False):
    sample = Sample()
    for values in threads:
        bucket = random.randrange(BUCKETS)
        for value in values:
            (sample.add_time if is_time else sample.add)(bucket, value)
    return sample


def thumbs(random, share, threads, turns=1):
    """Each user gives the same thumb at every turn."""
    return sample_of(([random.random() < share] * turns for _ in range(threads)), random).share()


def costs(random, threads=60):
    sizes = (random.expovariate(1) for _ in range(threads))
    return sample_of(([x * random.random() for _ in range(5)] for x in sizes), random).mean()


def times(random, share, slower=1):
    paces = (slower * random.lognormvariate(0, 0.7) for _ in range(150))
    threads = ([x * random.uniform(0.9, 1.1) for _ in range(3)] for x in paces)
    return sample_of(threads, random, is_time=True).time_at(share)


def alarms(one, other):
    random = Random(1)
    return sum(bool(really_differ(one(random), other(random))) for _ in range(TRIALS)) / TRIALS


@pytest.mark.parametrize(
    "measure",
    [
        lambda random: thumbs(random, 0.7, 100),
        lambda random: thumbs(random, 0.7, 12, turns=30),
        lambda random: thumbs(random, 0.97, 20, turns=20),
        costs,
        lambda random: times(random, 0.5),
        lambda random: times(random, 0.95),
    ],
)
def test_equal_versions_seldom_seem_to_differ_even_with_long_threads(measure):
    assert alarms(measure, measure) <= 0.02


def test_a_real_difference_is_found():
    assert alarms(lambda x: thumbs(x, 0.85, 100), lambda x: thumbs(x, 0.55, 100)) > 0.85
    assert alarms(lambda x: times(x, 0.5), lambda x: times(x, 0.5, slower=1.8)) > 0.95


def test_an_interval_holds_the_true_share():
    random = Random(2)
    intervals = [thumbs(random, 0.8, 50, turns=4).interval for _ in range(TRIALS)]
    assert sum(low <= 0.8 <= high for low, high in intervals) >= 0.93 * TRIALS
    assert all(0 <= low < high <= 1 + 1e-9 for low, high in intervals)


def test_a_few_threads_prove_nothing_however_many_runs_they_have():
    random = Random(3)
    assert really_differ(thumbs(random, 1, 4, 500), thumbs(random, 0, 4, 500)) is None
    assert thumbs(random, 1, 1, 500).interval is None


def test_times_are_within_two_percent_after_being_stored_in_parts():
    random, whole = Random(4), Sample()
    seconds = [random.lognormvariate(1, 1.5) for _ in range(5000)]
    for start in range(0, 5000, 500):
        part = sample_of(([x] for x in seconds[start : start + 500]), random, is_time=True)
        whole.merge(json.loads(json.dumps(part.stored())))

    exact = quantiles(seconds, n=20)
    assert whole.time_at(0.5).value == pytest.approx(exact[9], rel=0.02)
    assert whole.time_at(0.95).value == pytest.approx(exact[18], rel=0.02)


def test_a_value_that_is_taken_back_leaves_no_trace():
    sample = sample_of([[1], [0], [1], [1], [0]], Random(5))
    before = sample.mean()
    sample.add(7, -999_999_999.9)
    assert not sample.is_yes_or_no
    sample.add(7, -999_999_999.9, times=-1)
    assert sample.mean() == before


def test_runs_that_cost_nothing_get_no_interval_above_that():
    assert sample_of([[0]] * 20, Random(6)).mean().interval == (0, 0)
