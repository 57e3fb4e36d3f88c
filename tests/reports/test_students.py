import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from pypdf import PdfReader
from scoreband.flows.runner import run_study
from scoreband.schemas.errors import InputError
from scoreband.schemas.study import load_study
from scoreband.schemas.study.wording import Wording
from scoreband.tasks.files.disk import file_sha256
from scoreband.tasks.reports import student_pdf as pdf
from scoreband.tasks.reports.listing import Ruler
from scoreband.tasks.reports.student_page import Page

BY_SCHOOL = 'group_by = ["school"]\nstudents = true\n'


@pytest.fixture(scope="module")
def north(awkward):
    return awkward.pages("students/North.pdf")


def test_each_examinee_has_one_page_with_their_published_result(awkward, north):
    files = [name for name in awkward.paths if name.startswith("students/")]
    assert files == ["students/North.pdf", "students/South.pdf", "students/West.pdf"]
    scores = awkward.tables["scores"].filter(school="North")
    for page, row in zip(north, scores.to_dicts(), strict=True):
        assert row["person_id"] in page
        assert "PRIVATE" not in page
        if row["status"] == "scored":
            assert "{scale_score} {scale_lower} to {scale_upper} {level}".format(**row) in page
            crosses = row["scale_lower"] < 100 <= row["scale_upper"]
            assert ("crosses the start of Proficient" in page) == crosses


def test_perfect_blank_uneven_and_zero(north):
    assert "highest possible score" in north[0]
    assert north[0].count("5 of 5") == 10
    assert "Too few questions were answered" in north[1]
    assert "Likely range" not in north[1]
    assert re.search(r"did much better on .* than on Part ([6-9]|10),", north[2])
    assert "lowest possible score" in north[3]


def test_names_are_not_read_as_markup(north, names):
    for place in (4, 5, 6, 7, 8):
        assert names[place] in north[place]


def test_a_profile_names_the_batteries_that_widen_the_band(batteries):
    uneven = batteries.pages("students/all.pdf")[2]
    assert "did much better on Verbal than on Nonverbal" in uneven
    assert re.search(r"Verbal \d+ \(\d+ to 160\) Stronger", uneven)
    assert "Local percentile rank" in uneven


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (90, 100, "crosses the start of High (100)"),
        (100, 110, "within High"),
        (90, 99, "within Low"),
    ],
)
def test_a_score_at_the_cut_reaches_it(lower, upper, expected):
    level = "High" if lower >= 100 else "Low"
    row = {"person_id": "a", "status": "scored", "score": lower, "lower": lower, "upper": upper}
    page = Page(row | {"level": level}, Ruler(50, 150, 0, 0.9, "Low", {"High": 100}), Wording())
    content = page.content()
    assert expected in content["sentences"][1]
    assert content["band"] == [(lower - 50) / 100, (lower - 50) / 100, (upper - 50) / 100]


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="there is no pdftoppm on PATH")
def test_nothing_is_printed_in_the_margins(awkward, tmp_path):
    command = ["pdftoppm", "-r", "36", "-l", "12", "-png", awkward.paths["students/North.pdf"]]
    subprocess.run([*command, tmp_path / "page"], check=True)
    pictures = [imread(path) for path in tmp_path.glob("page*.png")]
    assert len(pictures) == 12
    for picture in pictures:
        assert np.min(picture[:, 18:-18]) < 0.5
        assert np.min(picture[:, :18]) == np.min(picture[:, -18:]) == 1


def test_own_wording_many_subtests_and_several_parts_of_a_file(study, monkeypatch):
    monkeypatch.setattr(pdf, "PAGES_AT_ONCE", 2)
    wording = '[report.wording]\nclosing = "Gracias, {name}."\nscore = "Puntuación"'
    pages = study(examinees=5, subtests=30, length=2).run(
        f'students = true\npaper = "letter"\n{wording}'
    )
    pages = pages.pages("students/all.pdf")
    assert len(pages) == 5
    assert "Gracias, Zero Zed." in pages[3]
    assert "Puntuación" in pages[3]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('wording = { closing = "{name.__class__}" }', "can use {name}, but not"),
        ('wording = { closing = "{name:>999}" }', "can use {name}, but not"),
        ('logo = "absent.png"', "here is no file"),
        ('fonts = ["items.csv"]', "ends in .ttf"),
    ],
)
def test_bad_settings_are_refused_before_any_work(study, setting, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_study(study().write(setting))


def test_the_missing_extra_is_named_before_any_work(study, monkeypatch):
    monkeypatch.setattr("scoreband.schemas.study.shared.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r'pip install "\.\[pdf\]"'):
        load_study(study().write("students = true"))


def test_a_missing_font_is_named_and_a_supplied_one_is_used(study, monkeypatch):
    import typst

    real = typst.Fonts
    monkeypatch.setattr(typst, "Fonts", lambda *a, **k: real(*a, **k) if a else real(False, **k))
    small = study(examinees=3)
    small.responses[0, "name"], small.responses[1, "name"] = "王小明", "काव्या"
    with pytest.raises(InputError) as caught:
        small.run("students = true")
    assert "Noto Sans CJK" in str(caught.value)
    assert "Noto Sans Devanagari" in str(caught.value)
    small.responses[0, "name"], small.responses[1, "name"] = "A", "B"
    with pytest.raises(InputError, match="'Absent Sans' is missing"):
        small.run('students = true\nfont = "Absent Sans"')
    bundled = Path(find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf/DejaVuSerif.ttf"
    shutil.copy(bundled, small.folder / "own.ttf")
    made = small.run('students = true\nfont = "DejaVu Serif"\nfonts = ["own.ttf"]')
    assert b"DejaVuSerif" in made.paths["students/all.pdf"].read_bytes()


def test_a_damaged_logo_is_named(study):
    small = study(examinees=3)
    (small.folder / "logo.png").write_text("not a picture")
    with pytest.raises(InputError, match="the logo cannot be printed"):
        small.run('students = true\nlogo = "logo.png"')


def test_only_the_group_that_changed_is_printed_again(study, monkeypatch):
    monkeypatch.setattr(
        "scoreband.tasks.reports.documents.drawing.draw_svg", lambda _: ""
    )  # for speed
    cohort = study(length=4)
    first = cohort.run(BY_SCHOOL)
    assert {state for _, state in cohort.run(BY_SCHOOL).states} == {"cached"}
    cohort.responses[40, "q0"] = str(1 - int(cohort.responses[40, "q0"]))
    cohort.responses = cohort.responses.filter(pl.col("person_id") != "kid-0031")
    again = cohort.run(BY_SCHOOL)
    states = [state for name, state in again.states if name == "students"]
    assert states == ["cached", "computed", "cached"]
    assert again.paths["students/South.pdf"] != first.paths["students/South.pdf"]


def test_cached_pages_carry_each_runs_own_id(study, prefect_server):
    path = study(examinees=3).write("students = true")
    for state in ("computed", "cached"):
        manifest = run_study(path)
        assert {stage["state"] for stage in manifest["stages"]} == {state}
        file = Path(manifest["run_dir"]) / "students" / "all.pdf"
        pages = PdfReader(file, strict=True).pages
        assert [manifest["run_id"] in page.extract_text() for page in pages] == [True] * 3
        assert manifest["outputs"]["students/all.pdf"] == file_sha256(file)
