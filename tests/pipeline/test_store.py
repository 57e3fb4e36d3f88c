import math
import stat

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scoreband.tasks.cache.store import (
    StoredFile,
    count_rows,
    file_of,
    hash_of,
    store,
    store_bytes,
    store_json,
)
from scoreband.tasks.tables import read_columns

pytestmark = pytest.mark.usefixtures("cache")


def test_equal_tables_get_equal_hashes_however_they_are_chunked():
    rng = np.random.default_rng(1)
    size = 150_000
    table = pl.DataFrame(
        {"theta": rng.normal(size=size), "score": rng.integers(0, 3, size, dtype=np.int8)}
    ).with_columns(
        person_id=pl.format("a-long-person-number-{}", pl.int_range(size)),
        form=pl.col("score").cast(pl.String).cast(pl.Categorical),
        sometimes=pl.when(pl.col("score") > 0).then("theta"),
    )
    pieces = list(table.iter_slices(11_111))
    whole = store(table)
    assert count_rows(whole) == size
    assert file_of(pl.concat(pieces, rechunk=False)) == file_of(whole)
    assert file_of(pl.concat([store(piece) for piece in pieces])) == file_of(whole)
    assert hash_of(table) == file_of(whole).sha256
    assert file_of(table.reverse()) != file_of(whole)
    assert_frame_equal(whole.collect(), table)


def test_column_names_are_never_patterns():
    table = pl.DataFrame({"a": [1], "*": [2], "^a$": [3]})
    assert read_columns(store(table), ["^a$", "*"]).rows() == [(3, 2)]


def test_json_keeps_numpy_values_and_infinities():
    back = store_json({"n": np.int64(3), "x": np.array([0.1, np.inf]), "se": math.nan}).read_json()
    assert (back["n"], back["x"]) == (3, [0.1, math.inf])
    assert math.isnan(back["se"])


def test_files_are_named_by_their_contents_and_private(cache):
    stored = store_bytes(b"abc", ".txt")
    # FIPS 180-2, appendix B.1
    assert stored.sha256 == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert stored.path.name == f"{stored.sha256}.txt"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (stored.path, stored.path.parent, cache)]
    assert modes == [0o600, 0o700, 0o700]


def test_a_failed_write_leaves_nothing(cache):
    with pytest.raises(pl.exceptions.InvalidOperationError):
        store(pl.LazyFrame({"x": ["a"]}).select(pl.col("x").cast(pl.Int8)))
    assert list((cache / "data").iterdir()) == []


def test_a_handle_cannot_point_outside_the_cache():
    with pytest.raises(ValueError, match="suffix"):
        StoredFile(sha256="0" * 64, suffix="/../../x")
