"""The README and docs/ against the product: links, names, code, study files and commands."""

import json
import re
import runpy
import shlex
import shutil
import tomllib
from functools import cache
from pathlib import Path

import pytest
from pydantic import ValidationError
from scoreband.cli.main import build_parser
from scoreband.schemas.study import ItemStudy, RatingStudy, load_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FOLDERS = ("cli", "flows", "tasks", "schemas", "psychometrics", "tests", "benchmarks")
FENCE = re.compile(r"^```(\w*) ?(.*)\n((?:.*\n)*?)```$", re.MULTILINE)  # language, file name, text
NEED_A_SERVER = ("run", "serve")


def blocks(page, language):
    return [text for own, _, text in FENCE.findall(page.read_text("utf-8")) if own == language]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def commands(page):
    """The arguments of each `scoreband` command line, with its [optional] ones given."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    found = re.findall(r"(?m)(?:^|&& )(?:\S*/)?scoreband ([^&|>\n]*)", lines)
    return [shlex.split(re.sub(r"[\[\]]", "", line), comments=True) for line in found]


def each_page(having=lambda page: True):
    pages = list(filter(having, PAGES))
    assert pages
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@cache
def defined():
    """Every module, class, function and field."""
    names = set()
    for path in (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")):
        names |= {path.stem, path.parent.name}
        found = re.findall(r"(?m)^ *(?:def|class) (\w+)|^    (\w+): ", path.read_text("utf-8"))
        names |= {own or field for own, field in found}
    return names


def code_cells(page):
    """The cells of the table columns that are headed Function, Code or Test."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", prose(page)):
        headings, *rows = (re.split(r"(?<!\\)\|", line) for line in table.splitlines())
        for row in rows:
            for heading, cell in zip(headings, row, strict=True):
                if re.match(r" (Function|Code|Test)\b", heading):
                    yield cell


def scoreband(*words):
    arguments = build_parser().parse_args(words)
    return arguments.main(arguments)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """The working folder has a copy of the shipped data, and a small study of the reader's own."""
    monkeypatch.chdir(tmp_path)
    scoreband("simulate", "--examinees", "300", "--items", "9", "--out", ".")
    shutil.copytree(ROOT / "data", "data", ignore=shutil.ignore_patterns("results"))
    return tmp_path


@each_page()
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page()
def test_named_files_tests_and_functions_exist(page):
    for path in re.findall(rf"`((?:{'|'.join(FOLDERS)}|data)/[\w/.*]*)`", prose(page)):
        assert any(ROOT.glob(path)), path
    names = re.findall(r"`(test_\w+)(?:\.py)?`", prose(page))
    for cell in code_cells(page):
        names += [
            part
            for name in re.findall(r"`([\w.]+?)(?:\.py)?[`(]", cell)
            for part in name.split(".")
        ]
    assert set(names) - defined() == set()


@each_page(lambda page: blocks(page, "toml"))
def test_study_files_have_known_keys(page):
    def unknown(model, settings):
        try:
            model.model_validate(settings)
        except ValidationError as error:  # a fragment lacks its other tables and its files
            return [fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden"]
        return []

    for settings in map(tomllib.loads, blocks(page, "toml")):
        assert min((unknown(model, settings) for model in (ItemStudy, RatingStudy)), key=len) == []


@each_page(lambda page: blocks(page, "python"))
def test_python_runs(page, clone, request, monkeypatch):
    for _, name, text in FENCE.findall(page.read_text("utf-8")):
        if name:
            (clone / name).write_text(text, "utf-8")
    code = "\n".join(blocks(page, "python"))
    if "run_study(" in code:
        request.getfixturevalue("users_server")
    Path("example.py").write_text(code, "utf-8")
    runpy.run_path("example.py")


def old_and_new_runs(clone):
    """Where the docs have them, with the examinee that they name. Made without Prefect."""
    run = runpy.run_path(str(ROOT / "tests/rescoring/conftest.py"))["run_study_file"]
    for name, file, edit in (
        ("OLD", "responses.csv", ("p00001", "2027-02212")),
        ("NEW", "study.toml", ("intercept = 100", "intercept = 101")),
    ):
        (clone / file).write_text((clone / file).read_text("utf-8").replace(*edit), "utf-8")
        run(clone / "study.toml").folder.rename(clone / "results/runs" / name)


@each_page(commands)
def test_commands_are_accepted_and_those_that_need_no_server_succeed(page, clone, capsys):
    earlier = [words for other in PAGES[: PAGES.index(page)] for words in commands(other)]
    if any("results/runs/NEW" in words for words in commands(page)):
        old_and_new_runs(clone)
    for words in commands(page):
        build_parser().parse_args(words)
        for study in (word for word in words if re.fullmatch(r"data/.*\.toml", word)):
            load_study(study)
        if words[0] not in NEED_A_SERVER and words not in earlier:
            if words[0] == "init":
                (clone / "study.toml").unlink()
            capsys.readouterr()
            assert scoreband(*words) == 0, words
            printed = capsys.readouterr().out
            assert json.loads(printed) if "--json" in words else printed, words


@each_page()
def test_commands_in_the_text_exist_and_none_installs_from_an_index(page, capsys):
    assert not re.search(r"scoreband\[|pip install ['\"]?scoreband", page.read_text("utf-8"))
    for name, rest in re.findall(r"`scoreband ([a-z]+)([^`]*)`", prose(page)):
        with pytest.raises(SystemExit, match=r"^0$"):
            build_parser().parse_args([name, "--help"])
        assert set(re.findall(r"--[\w-]+", rest)) <= set(
            re.findall(r"--[\w-]+", capsys.readouterr().out)
        )
