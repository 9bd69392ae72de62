"""Expecting a periodic loop's samples, and nobody else's."""

import random

from rls_service.server.transport.rhythm import Rhythm


def after(times):
    rhythm = Rhythm()
    for time in times:
        rhythm.note_sample(time)
    return rhythm


def test_a_steady_loop_is_expected_once_and_leaves_time_for_other_work():
    rhythm = after(k / 1000 + offset for k in range(20) for offset in (0, 1e-4))
    assert rhythm.is_near(0.020)
    assert not rhythm.is_near(0.0195)
    assert not rhythm.is_near(0.021)


def test_irregular_samples_end_the_expectation():
    choose = random.Random(0)
    irregular = sorted(choose.uniform(0.02, 1) for _ in range(20))
    assert after([k / 1000 for k in range(20)] + irregular).closes < 0


def test_a_flood_is_no_rhythm():
    assert after(k / 10_000 for k in range(1000)).closes < 0
