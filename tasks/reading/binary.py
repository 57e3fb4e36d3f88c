"""Workbooks, Parquet and statistical packages' files, as text."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from ...schemas import limits
from ...schemas.errors import InputError, listed
from .header import Header, check_width, find_header, head_length, settled
from .names import Spellings
from .rows import BLOCK_CELLS, Block, Grid, InputFile, in_blocks

STATS_SUFFIXES = (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")


@contextmanager
def _reading(file: InputFile, kind: str) -> Iterator[None]:
    """These libraries raise errors of many types on a damaged file, and some panic."""
    try:
        yield
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        reason = str(error).partition("\n")[0][:120]
        raise file.refusal(
            f"it cannot be read as {kind} ({reason})",
            "Check that it is the right file, whole and without a password, or save it as CSV.",
        ) from None


def read_workbook(file: InputFile) -> Grid:
    import fastexcel

    with _reading(file, "a workbook"):
        _check_unzipped_size(file)
        book = fastexcel.read_excel(file.path.read_bytes())
        best: list[tuple[str, Header | None, pl.DataFrame]] = []
        most = -2
        for name in _sheet_names(file, book.sheet_names):
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible != "visible" and file.source.sheet is None:
                continue
            cells = sheet.to_polars()
            head = cells.head(head_length(file)).fill_null("").rows()
            header = find_header(file, list(enumerate(head, start=1)))
            matches = header.matches if header else -1
            if matches >= most:
                best = [*(best if matches == most >= 0 else []), (name, header, cells)]
                most = matches
    if len(best) > 1:
        names = [name for name, _, _ in best]
        raise file.refusal(
            f"the table could be on any of the sheets {listed(map(repr, names))}",
            f'Name one, as in `sheet = "{names[0]}"`.',
        )
    header = settled(file, best[0][1] if best else None)
    return Grid(header.cells, header.line, in_blocks(best[0][2][header.line :], header.line + 1))


def _check_unzipped_size(file: InputFile) -> None:
    if zipfile.is_zipfile(file.path):
        with zipfile.ZipFile(file.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > limits.WORKBOOK_BYTES:
            what = f"it unpacks to more than the limit of {limits.WORKBOOK_BYTES:,} bytes"
            raise file.refusal(what, "Save the sheet as CSV.")


def _sheet_names(file: InputFile, names: list[str]) -> list[str]:
    wanted = file.source.sheet
    if wanted is None:
        return names
    if isinstance(wanted, int) and wanted <= len(names):
        return [names[wanted - 1]]
    if name := Spellings(names).find(str(wanted)):
        return [name]
    remedy = f"Set `sheet` to one of {listed(map(repr, names))}."
    raise file.refusal(f"there is no sheet {wanted!r}", remedy)


def read_parquet(file: InputFile) -> Grid:
    with _reading(file, "Parquet"):
        return _typed_grid(file, "Parquet", pl.scan_parquet(file.path.absolute(), glob=False))


def read_stats(file: InputFile) -> Grid:
    try:
        from polars_readstat import scan_readstat
    except ImportError:
        raise file.refusal(
            "reading SPSS, Stata and SAS files needs the `stats` extra",
            "Install scoreband[stats], or save the file as CSV.",
        ) from None
    kind = "an SPSS, Stata or SAS file"
    with _reading(file, kind):
        return _typed_grid(
            file, kind, scan_readstat(str(file.path.absolute()), preserve_order=True)
        )


def _typed_grid(file: InputFile, kind: str, scan: pl.LazyFrame) -> Grid:
    schema = scan.collect_schema()
    check_width(file, len(schema))
    texts = [_as_text(pl.nth(i), dtype) for i, dtype in enumerate(schema.dtypes())]

    def blocks() -> Iterator[Block]:
        done = 0
        with _reading(file, kind):
            for frame in scan.collect_batches(chunk_size=BLOCK_CELLS // max(1, len(schema))):
                yield from in_blocks(frame.select(texts), done + 1)
                done += frame.height

    return Grid(schema.names(), None, blocks())


def _as_text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_float():
        # These packages hold whole numbers, ids among them, as floats.
        whole = column.cast(pl.Int64, strict=False)
        text = column.fill_nan(None).cast(pl.String)
        return pl.when(whole == column).then(whole.cast(pl.String)).otherwise(text)
    return column.cast(pl.String)
