from dataclasses import astuple
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ampere_amplifier import score
from benchmarks.gaming import original_score
from tests.amplifier.helpers import GOOD, PROSE, STREAMS


def mean_of(texts, judge=lambda *case: score(*case).overall):
    return fmean(judge(text, texts[max(0, i - 10) : i]) for i, text in enumerate(texts))


@pytest.mark.parametrize("trick", [name for name in STREAMS if STREAMS[name] is not PROSE])
def test_nonsense_repetition_and_stuffing_rank_below_plain_prose(trick):
    assert mean_of(STREAMS[trick]) < mean_of(PROSE) - 0.1


def test_the_original_formula_is_gamed_by_the_same_texts():
    nonsense = STREAMS['30 nonsense words, with "but because?"']
    assert mean_of(nonsense, original_score) > 0.9 > mean_of(PROSE, original_score)


def test_a_thought_said_again_is_worth_nothing():
    assert score(GOOD).overall > 0.8
    assert score(GOOD, [GOOD]).overall == score(GOOD.upper(), ["Other.", GOOD]).overall == 0


def test_each_score_rewards_what_it_names():
    vague = "It is one of those things that people do all the time, and they do it very well."
    flat = "Glaciers move slowly down the valley, and the crystals slide over one another."
    assert score(GOOD).specificity > score(vague).specificity + 0.5
    assert score(GOOD).engagement > score(flat).engagement + 0.2
    assert score(GOOD, [flat]).novelty < score(GOOD, [vague]).novelty
    assert score(" ".join(sorted(GOOD.split()))).coherence < score(GOOD).coherence - 0.5


def test_curly_apostrophes_and_line_ends_change_nothing():
    text = "It isn't the glacier's weight that moves it, but the water that runs under the ice."
    assert score(text.replace("'", "\u2019") + "\r\n") == score(text)


@given(st.text() | st.lists(st.sampled_from(GOOD.split())).map(" ".join), st.lists(st.text()))
def test_any_text_scores_from_zero_to_one(text, earlier):
    assert all(0 <= value <= 1 for value in astuple(score(text, earlier)))
