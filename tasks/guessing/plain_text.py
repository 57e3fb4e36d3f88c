"""Text files that are not delimited tables: FACETS specifications and fixed-width records."""

import re
from collections import Counter
from itertools import islice

from ...schemas.errors import InputError
from ...schemas.study.source import TableSource
from ..reading.files import Input, is_text
from ..reading.rows import InputFile
from ..reading.text import open_lines

LINES = 300


def first_lines(source: TableSource) -> tuple[InputFile, list[str]]:
    """No lines for a workbook or any other binary format."""
    file = Input(source, ()).files[0]
    if not is_text(file):
        return file, []
    with open_lines(file) as lines:
        head = islice(iter(lines.line, ""), LINES)
        return file, [line.rstrip("\n") for line in head if line.strip()]


def is_facets_specification(lines: list[str]) -> bool:
    text = "\n".join(lines)
    return all(re.search(rf"(?im)^\s*{word}\w*\s*=", text) for word in ("fa", "mod"))


def is_space_delimited(lines: list[str]) -> bool:
    """With names on the first line, unlike fixed-width records."""
    if len(lines) < 2 or re.search(r"[,;\t|]", lines[0]):
        return False
    headings = re.findall(r'"[^"]*"|\S+', lines[0])
    alike = sum(len(line.split()) == len(headings) for line in lines)
    named = all(re.search(r"[^\W\d]", heading) for heading in headings)
    different = len(set(headings)) == len(headings) > 3
    return named and different and alike > 0.9 * len(lines) and not _ends_in_responses(lines[0])


def _ends_in_responses(line: str) -> bool:
    return bool(re.search(r"[0-9A-Ea-e*.-]{5}[0-9A-Ea-e*. -]*$", line))


def is_fixed_width(lines: list[str]) -> bool:
    records = [_ends_in_responses(line) and not re.search(r"[;\t|]|,\S", line) for line in lines]
    return len(lines) > 1 and records[0] and sum(records) > 0.7 * len(lines)


def layout_needed(file: InputFile, lines: list[str]) -> InputError:
    length = Counter(map(len, lines)).most_common(1)[0][0]
    has_text = (any(line[at : at + 1].strip() for line in lines) for at in range(length))
    used = "".join("x" if here else " " for here in has_text)
    spans = [f"{run.start() + 1}-{run.end()}" for run in re.finditer("x+", used)]
    first, last = (spans[0], spans[-1]) if len(spans) > 1 else ("1-8", f"9-{length}")
    return file.refusal(
        f"it looks like fixed-width records of {length} characters, with text at "
        f"{', '.join(spans[:12])}, and only its layout can say what each position holds",
        f'Give the fields, counted from 1, as in --layout "person_id={first},answers={last}", or '
        "name a table with the columns name, start and end, as in --layout layout.csv.",
    )
