import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import linprog
from scoreband.tasks.formats import hidden_in_line, hidden_in_table
from scoreband.tasks.reports.sections import Grouping, tabulate_groups


def can_be_worked_out(counts, hidden, cell):
    """By linear programming, from the totals and the cells that are shown."""
    rows, columns = counts.shape
    sums = np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.tile(np.eye(columns), rows)])
    bounds = [
        (0, None) if hide else (n, n) for n, hide in zip(counts.flat, hidden.flat, strict=True)
    ]
    aim = np.eye(counts.size)[np.ravel_multi_index(cell, counts.shape)]
    low, high = (
        sign * linprog(sign * aim, A_eq=sums, b_eq=sums @ counts.ravel(), bounds=bounds).fun
        for sign in (1, -1)
    )
    return high - low < 0.5


cells = st.sampled_from([0, 0, 1, 4, 9, 10, 12, 30, 45, 80, 200])


@given(arrays(int, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=4), elements=cells))
def test_no_small_cell_can_be_worked_out(counts):
    hidden = hidden_in_table(counts, 10)
    assert hidden[counts < 10].all()
    for cell in map(tuple, np.argwhere(counts < 10)):
        if can_be_worked_out(counts, hidden, cell):
            assert can_be_worked_out(counts, np.ones_like(hidden), cell)


def test_a_cell_between_two_hidden_blocks_is_protected():
    # Every row and column already hides two cells and ten examinees, yet the 3 follows from sums.
    counts = np.array([[6, 6, 3, 50], [6, 6, 50, 50], [50, 50, 6, 6], [50, 50, 6, 6]])
    assert can_be_worked_out(counts, counts < 10, (0, 2))
    assert not can_be_worked_out(counts, hidden_in_table(counts, 10), (0, 2))


def test_no_more_is_hidden_than_is_needed():
    assert not hidden_in_table([[10, 20], [30, 40]], 10).any()
    assert hidden_in_table([[3, 20, 90], [30, 40, 90], [90, 90, 90]], 10).sum() == 4
    assert hidden_in_line([50, 3, 20], 10).tolist() == [False, True, True]
    assert hidden_in_line([50, 6, 7], 10).tolist() == [False, True, True]
    assert hidden_in_line([50, 1, 1, 20], 10).tolist() == [False, True, True, True]
    assert not hidden_in_line([0, 1], 1).any()


def test_a_group_table_shows_counts_and_hides_the_small_ones():
    sizes = {"a": (20, 3, 30), "b": (15, 12, 40), "c": (25, 25, 50)}
    rows = [
        (school, level, float(place))
        for school, counts in sizes.items()
        for place, (level, count) in enumerate(zip("LMH", counts, strict=True))
        for _ in range(count)
    ]
    scores = pl.LazyFrame(rows, ["*", "level", "score"], orient="row")
    _, a, b, c = tabulate_groups(scores, Grouping(("*",), 10), "score", "Score", [*"LMH"]).rows
    assert a[4:] == ["*", "*", "30 (57%)"]
    assert b[4:] == ["*", "*", "40 (60%)"]
    assert c == ["c", "100", "1.25", "0.83", "25 (25%)", "25 (25%)", "50 (50%)"]
