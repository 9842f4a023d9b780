import os
import threading
import time
import warnings

import numpy  # noqa: F401 - it loads BLAS
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from spotatlas.core.threads import allowed_threads, in_threads, limited_threads


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")


@pytest.mark.parametrize(("stated", "allowed"), [("1", 1), ("3", 3), ("32", 4), ("", 4), ("0", 1)])
def test_a_job_takes_no_more_threads_than_it_was_given(monkeypatch, stated, allowed):
    monkeypatch.setenv("OMP_NUM_THREADS", stated)
    assert allowed_threads() == allowed


def test_a_caller_can_set_the_threads_for_a_while():
    with limited_threads(2):
        assert allowed_threads() == 2
    assert allowed_threads() == 3


def test_items_are_worked_on_at_once_and_answered_in_order():
    together = threading.Barrier(3, timeout=30)

    def square(number):
        together.wait()
        time.sleep(0.01 * (2 - number % 3))
        return number**2

    assert list(in_threads(square, range(12))) == [number**2 for number in range(12)]


def test_only_a_few_items_are_taken_ahead():
    items = iter(range(100))
    answers = in_threads(abs, items)
    assert next(answers) == 0
    answers.close()
    assert next(items) == 7


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda number: 1 / number, range(-20, 20)))


def test_workers_leave_the_callers_warnings_as_they_were():
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def overlap(is_first):
        if is_first:
            with warnings.catch_warnings(action="ignore"):
                first_is_in.set()
                assert second_is_in.wait(30)
            first_is_out.set()
        else:
            assert first_is_in.wait(30)
            with warnings.catch_warnings():
                second_is_in.set()
                assert first_is_out.wait(30)

    before = list(warnings.filters)
    list(in_threads(overlap, [True, False]))
    assert warnings.filters == before


def test_a_worker_starts_no_more_threads():
    def is_alone(_):
        return set(in_threads(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}

    assert all(in_threads(is_alone, range(3)))


def test_blas_has_one_thread_while_the_threads_are_limited():
    with threadpool_limits(2, "blas"), limited_threads(2):
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}
