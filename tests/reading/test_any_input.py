"""Whatever a file holds, the reader gives a result or an InputError."""

import gzip
import io
from contextlib import suppress

import pandera.polars as pa
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scoreband.schemas.errors import InputError
from scoreband.tasks.files.table import convert_table

SCHEMA = pa.DataFrameSchema(
    {
        "person_id": pa.Column(pl.String, unique=True),
        "a": pa.Column(pl.Float64, pa.Check.gt(0)),
        "b": pa.Column(pl.Int8, required=False),
    }
)
WORDS = [
    "",
    " ",
    "a",
    "b",
    "A",
    "1",
    "0",
    "10",
    "1,5",
    "NA",
    ".",
    '"',
    "é",
    "*",
    "^.*$",
    "person_id",
]
MORE = settings(max_examples=2 * settings().max_examples)


def tables(header, words):
    cells = st.sampled_from(words)
    width = header.count(",") + 1
    row = st.lists(cells, min_size=width, max_size=width) | st.lists(cells, max_size=width + 1)
    return st.lists(row.map(",".join), max_size=6).flatmap(
        lambda rows: st.sampled_from(["\n".join([header, *rows]), "\n".join(rows)])
    )


def damaged(whole):
    return st.builds(
        lambda at, patch: whole[:at] + patch + whole[at + len(patch) :],
        st.integers(0, len(whole)),
        st.binary(min_size=1, max_size=4),
    )


def test_any_bytes(table):
    book = io.BytesIO()
    pl.DataFrame({"person_id": ["x"], "a": [1.5]}).write_excel(book)
    starts = [b"", b"\xff\xfe", b"\xef\xbb\xbf", b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"a,b\nx^"]
    text = tables("person_id,a,b", WORDS).map(str.encode)

    @MORE
    @given(
        st.builds(bytes.__add__, st.sampled_from(starts), st.binary(max_size=60))
        | text
        | text.map(gzip.compress)
        | damaged(book.getvalue())
    )
    def check(content):
        with suppress(InputError):
            frame = convert_table(table(content, SCHEMA.columns), SCHEMA)
            assert frame.height
            assert (frame["a"] > 0).all()

    check()


@pytest.mark.parametrize(
    "shape", [{}, {"item": "a", "response": "b"}, {"packed": "a", "keep": "b"}, {"form": "b"}]
)
def test_any_responses(batches, shape):
    forms = st.sampled_from([None, {None: ["a", "b"]}, {"A": ["a"], "1": ["a", "0"]}])

    @given(tables("person_id,a,b", WORDS), forms)
    def check(text, forms):
        with suppress(InputError):
            read = batches(text, forms, **shape)
            assert read
            for batch in read:
                assert batch.cells.shape == (len(batch.items), batch.people.height)
                assert batch.cells.max() < len(batch.values)
                assert batch.people["person_id"].is_unique().all()
                assert batch.places([0], batch.items[-1])[0].line

    check()


def test_any_layout(table, save):
    words = ["", "a", "b", "*", "1", "2", "3", "0", "-1", "1.5", "1000000", "9" * 30, "NA", '"']
    span = st.text("0123-: a", max_size=6) | st.integers()

    @MORE
    @given(
        st.text() | tables("name,start,end", words) | st.dictionaries(st.text(max_size=3), span),
    )
    def check(layout):
        layout = save(layout, "layout.csv") if isinstance(layout, str) else layout
        with suppress(InputError):
            frame = table("abc\nde\n", layout=layout).frame
            assert all(cell in "abc de" for row in frame.rows() for cell in row if cell)

    check()
