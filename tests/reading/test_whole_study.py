"""Files of every kind and format, through `check` and the real stages."""

import gzip
from dataclasses import dataclass

import numpy as np
import polars as pl
import polars_readstat
import pytest
from scoreband.cli.main import main
from scoreband.flows.study import run_tasks
from scoreband.schemas import limits
from scoreband.schemas.study import load_study
from scoreband.tasks import using_cache
from scoreband.tasks.spreadsheet import write_csv

ITEMS = [f"q{number}" for number in range(1, 7)]
SCALE = [800, 900, 950, 1000, 1050, 1100, 1200]
RANKS = [1.0, 10.5, 30.0, 50.0, 70.25, 90.0, 99.0]
TABLES = """
[scoring]
table = "table{0}"
[scale]
slope = 100
intercept = 1000
[norms]
table = "norms{0}"
"""
WRITERS = {
    ".tsv.gz": lambda t, path: path.write_bytes(
        gzip.compress(t.write_csv(separator="\t").encode())
    ),
    ".txt": lambda t, path: path.write_text(
        "Título\n\n" + t.write_csv(separator=";", decimal_comma=True).upper(), "utf-16"
    ),
    ".parquet": pl.DataFrame.write_parquet,
    ".xlsx": pl.DataFrame.write_excel,
    ".sav": lambda t, path: polars_readstat.write_readstat(t, str(path)),
    ".dta": lambda t, path: polars_readstat.write_readstat(t, str(path), format="dta"),
    ".xpt": lambda t, path: polars_readstat.write_xpt(t, str(path), version=8),
}


@dataclass
class Files:
    folder: object
    capsys: object

    def __post_init__(self):
        random = np.random.default_rng(3)
        b = [-0.5, 0.25, 1.234, -1.123456789012, 0.0, 0.3]
        logits = 1.5 * (random.normal(size=(150, 1)) - b)
        self.x = (logits > random.logistic(size=(150, 6))).astype(int)
        self.responses = pl.DataFrame(self.x, schema=ITEMS).cast(pl.String)
        self.responses.insert_column(0, pl.Series("person_id", [f"{n:03}" for n in range(150)]))
        self.items = pl.DataFrame({"item_id": ITEMS, "subtest": ["Número"] * 3 + ["Words"] * 3})
        self.bank = pl.DataFrame({"item_id": ITEMS, "D": 1.7, "a": 0.875, "b": b})
        self.table = pl.DataFrame({"raw_score": range(7), "scale_score": SCALE})
        self.norms = pl.DataFrame({"scale_score": SCALE, "percentile_rank": RANKS})

    def write(self, more="", suffix=".csv"):
        for name in ("responses", "items", "bank", "table", "norms"):
            save = WRITERS.get(suffix, pl.DataFrame.write_csv)
            save(getattr(self, name), self.folder / f"{name}{suffix}")
        text = '[items]\nfile = "items{0}"\n[responses]\nfile = "responses{0}"\n' + more
        (self.folder / "study.toml").write_text(text.format(suffix), "utf-8")
        return self.folder / "study.toml"

    def check(self, *args):
        status = main(["check", str(self.write(*args))])
        return status, "".join(self.capsys.readouterr())

    def run(self, *args):
        with using_cache(self.folder / "cache"), pytest.MonkeyPatch.context() as patch:
            patch.setattr("scoreband.flows.ending.write_reports", lambda *_, **__: {})
            tables = run_tasks(load_study(self.write(*args)), self.folder / "runs").tables
            return {name: table.collect() for name, table in tables.items()}


BANK = '[model]\nbank = "bank{0}"\n'


@pytest.fixture
def files(tmp_path, capsys):
    return Files(tmp_path, capsys)


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_input_in_every_format(files, suffix):
    tables = files.run(BANK + TABLES, suffix)
    raw = files.x.sum(axis=1)
    assert tables["scores"].select("person_id", "scale_score", "percentile_rank").rows() == [
        (f"{n:03}", SCALE[total], RANKS[total]) for n, total in enumerate(raw)
    ]
    assert tables["bank"]["b"].to_list() == pytest.approx(files.bank["b"].to_list(), abs=1e-14)


def test_headings_and_choices_in_another_case(files):
    files.bank = files.bank.rename({"D": "d"})
    files.responses[0, "q1"] = None
    assert files.run('blank = "OMITTED"\n' + BANK)["bank"]["D"].to_list() == [1.7] * 6


def test_text_stays_text_through_our_own_bank(files):
    ids = ["=1+1", "'=x", "=x", "-1", "@a", "'tis"]
    files.responses = files.responses.rename(dict(zip(ITEMS, ids, strict=True)))
    files.responses.replace_column(0, files.responses["person_id"].scatter(range(6), ids))
    files.items = pl.DataFrame({"item_id": ["'=1+1", "''=x", "=x", "-1", "@a", "'tis"]})
    first = files.run()
    assert first["scores"]["person_id"].to_list()[:6] == first["bank"]["item_id"].to_list() == ids
    for name, table in first.items():
        write_csv(table.lazy(), files.folder / f"out-{name}.csv")
        written = pl.read_csv(files.folder / f"out-{name}.csv", infer_schema=False)
        texts = [written[column.name] for column in table if column.dtype == pl.String]
        assert not any(cells.str.contains("^[=+@-]").any() for cells in texts)
    assert "6 of them from the bank" in files.check('[model]\nbank = "out-bank.csv"')[1]


def test_one_message_for_every_file(files):
    files.responses[3, "q2"], files.responses[5, "q4"] = "7", None
    files.responses[20, "person_id"] = "001"
    files.items[0, "subtest"] = None
    files.norms[2, "percentile_rank"] = 101.0
    status, message = files.check(TABLES)
    assert status == 2
    assert "(5 problems)" in message
    for part in ("subtest: 1 row left blank", "value '7'", "line 7, column q4", "'001'", "101"):
        assert part in message


def test_a_faulty_key_column_accuses_no_response(files):
    files.responses = files.responses.with_columns(pl.col(ITEMS).replace({"0": "B", "1": "A"}))
    files.items = files.items.with_columns(keys=pl.lit("A"))
    assert "(1 problem)" in files.check()[1]


def test_check_finds_what_cannot_be_calibrated(files):
    files.responses = files.responses.with_columns(
        q3=pl.lit("1"), q5=pl.col("q5").replace("1", "2")
    )
    files.items = files.items.with_columns(max_score=pl.Series([1, 1, 1, 1, 2, 1]))
    status, message = files.check()
    assert (status, "q3 (nobody has 0), q5 (nobody has 1)" in message) == (2, True)


def test_a_constant_item_in_the_bank_is_no_fault(files):
    files.responses = files.responses.with_columns(q3=pl.lit("1"))
    assert files.check(BANK)[0] == 0


def test_check_finds_unlinked_forms(files):
    files.items = files.items.with_columns(form=pl.Series(list("AAABBB")))
    on_a = pl.int_range(pl.len()) < 75
    files.responses = files.responses.with_columns(
        *(pl.when(on_a == (at < 3)).then(item).alias(item) for at, item in enumerate(ITEMS)),
        form=pl.when(on_a).then(pl.lit("A")).otherwise(pl.lit("B")),
    )
    assert "no shared item links these forms" in files.check()[1]


def test_check_names_a_key_that_would_hold_the_run(files):
    files.responses = files.responses.with_columns(pl.col("q2").replace({"0": "1", "1": "0"}))
    assert "A run would be held: Item q2" in files.check()[1]


def test_too_many_items(files):
    files.items = pl.DataFrame({"item_id": [f"q{n}" for n in range(limits.ITEMS + 1)]})
    assert "more than the limit of 20,000" in files.check()[1]
