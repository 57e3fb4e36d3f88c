import pytest
from scoreband.schemas.errors import InputError
from scoreband.schemas.study.source import ResponseSource, TableSource
from scoreband.tasks.files.responses import read_responses
from scoreband.tasks.files.table import read_table


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def _file(save, content):
    return save(content) if isinstance(content, str | bytes) else content


@pytest.fixture
def table(save):
    """Read text, bytes, a path or a list of paths as a table."""

    def table(content, expected=(), **settings):
        return read_table(TableSource(file=_file(save, content), **settings), expected)

    return table


@pytest.fixture
def batches(save):
    def batches(content, forms=None, **settings):
        source = ResponseSource(file=_file(save, content), **settings)
        return list(read_responses(source, forms))

    return batches


@pytest.fixture
def responses(batches):
    """One tuple per examinee: the people columns, then the responses."""

    def responses(content, forms=None, **settings):
        return [
            (*person, *(batch.values[cell] for cell in cells))
            for batch in batches(content, forms, **settings)
            for person, cells in zip(batch.people.rows(), batch.cells.T, strict=True)
        ]

    return responses


@pytest.fixture
def refused():
    """The message with which a call is refused."""

    def refused(call, *args, **settings):
        with pytest.raises(InputError) as caught:
            call(*args, **settings)
        return str(caught.value)

    return refused


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few hundred lines span many blocks."""
    monkeypatch.setattr("scoreband.tasks.files.delimited.BLOCK_CHARACTERS", 500)
