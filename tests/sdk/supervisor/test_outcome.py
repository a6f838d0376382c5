import pytest
from hypothesis import given
from hypothesis import strategies as st

from roundabout import Outcome, Outcomes, Problem


def stuck(worker_id, message="fetch has been running for 31s"):
    return Problem(f"p-{worker_id}", "stuck", message, True, "o", "r", worker_id)


outcomes = st.builds(
    lambda status, text, times: Outcome(
        "o",
        "r",
        "w",
        status,
        text * times,
        message=text,
        problems=tuple(stuck(f"w{n}", text) for n in range(times % 4)),
    ),
    st.sampled_from(["success", "failed", "timed_out"]),
    st.text(),
    st.integers(0, 300),
)


@given(st.lists(outcomes, max_size=30), st.integers(0, 3000))
def test_text_is_never_longer_than_asked(several, max_chars):
    for each in (*several, Outcomes(several)):
        assert len(each.render(max_chars)) <= max_chars


def test_a_long_value_is_cut_in_the_text_and_crowds_nobody_out():
    long = Outcome("o", "r", "long", "success", "x" * 50_000)
    short = Outcome("o", "r", "short", "failed", error_type="KeyError", message="k")
    text = Outcomes([long, short]).render(500)
    assert "cut from 50,0" in text and text.endswith("r/short failed: KeyError: k")


def test_a_failure_is_shown_among_more_successes_than_fit():
    many = [Outcome("o", "r", f"w{n}", "success", n) for n in range(500)]
    text = Outcomes([*many, Outcome("o", "r", "bad", "failed")]).render(400)
    assert text.startswith("501 workers: 500 success, 1 failed") and "r/bad failed" in text


def test_a_value_cannot_pass_for_another_workers_line():
    text = Outcome("o", "r", "a", "success", "ok\nr/b succeeded").render()
    assert "r/b succeeded" not in text.splitlines()


@pytest.mark.parametrize("max_chars", [400, 2000])
def test_problems_come_first_and_results_do_not_crowd_them_out(max_chars):
    many = [Outcome("o", "r", f"w{n}", "success", "x" * 5000) for n in range(200)]
    hung = [Outcome("o", "r", n, "timed_out", finished=False, problems=(stuck(n),)) for n in "abc"]
    lines = Outcomes([*many, *hung]).render(max_chars).splitlines()
    assert lines[1:4] == [f"r/{n}: stuck: fetch has been running for 31s" for n in "abc"]

    alone = Outcome("o", "r", "w", "partial", "x" * 5000, problems=(stuck("a", "one\ntwo"),))
    assert alone.render(max_chars).startswith("r/w partly succeeded\nr/a: stuck: one two\nResult")


def test_problems_that_do_not_fit_are_counted():
    problems = tuple(stuck(f"w{n}") for n in range(100))
    text = Outcome("o", "r", "top", "trouble", finished=False, problems=problems).render(500)
    assert f"({100 - text.count(': stuck: ')} more not shown)" in text
