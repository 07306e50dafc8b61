import pytest

from waystate.journal import intervals, summarizing


def test_wilson_interval_of_eight_in_ten():
    assert intervals.wilson_interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_collapse_is_the_first_of_two_low_steps_in_a_row():
    assert summarizing.collapse_onset([0.9, 0.5, 0.6, 0.5, 0.4]) == 3
    assert summarizing.collapse_onset([0.9, 0.5, 0.6, 0.5]) is None
    assert summarizing.collapse_onset([0.1, 0.2, 0.7, 0.5, 0.5]) == 3


def test_a_dip_is_recovered_if_it_is_made_good_within_three_steps():
    assert summarizing.recovery_rate([1, 0.5, 0.5, 0.5, 0.7, 0.5, 0.5, 0.5, 0.5, 1]) == 0.5
    assert summarizing.recovery_rate([0.1, 0.2, 1]) is None
