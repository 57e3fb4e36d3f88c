"""An anchors file's other columns are notes only where they agree with what is held."""

import pytest
from scoreband.schemas.errors import InputError
from scoreband.schemas.study.source import TableSource
from scoreband.tasks import using_cache
from scoreband.tasks.validation.facets_model import read_anchors


@pytest.mark.parametrize(
    ("name", "agrees", "differs"),
    [
        ("Weight", "1", "2"),
        ("Anchored", "Y", "N"),
        ("status", "fixed", "free"),
        ("severity", "0.46", "-0.46"),
        ("Group ID", "", "G1"),
        ("Uscale", "", "10"),
        ("slope", "1", "1.4"),
    ],
)
def test_a_named_column_must_agree(tmp_path, name, agrees, differs):
    def read(value):
        path = tmp_path / "anchors.csv"
        path.write_text(f"facet,element,measure,SE,{name}\nrater,R1,0.456,0.1,{value}\n")
        with using_cache(tmp_path / "cache"):
            return read_anchors(TableSource(file=path), None).rows.collect()

    assert read(agrees)["measure"].to_list() == [0.456]
    with pytest.raises(InputError, match=f"column '{name}' names"):
        read(differs)
