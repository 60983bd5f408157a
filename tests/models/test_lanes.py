import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlipflow.models.lanes import LARGE, in_lanes


@given(st.lists(st.sampled_from([1, 2, LARGE + 1])), st.integers(1, 3))
def test_results_keep_their_order_and_large_parts_go_alone(sizes, lanes):
    def work(size):
        return size, threading.current_thread() is threading.main_thread()

    done = list(in_lanes(work, sizes, lambda size: size, lanes))
    assert [size for size, _ in done] == sizes
    assert all(alone for size, alone in done if size > LARGE)


def test_only_a_few_parts_are_read_ahead_and_an_error_comes_through():
    parts = iter(range(3, -100, -1))
    with pytest.raises(ZeroDivisionError):
        list(in_lanes(lambda part: 1 / part, parts, abs, 2))
    assert next(parts) > -5
