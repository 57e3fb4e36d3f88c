"""Writing CSV whose text a spreadsheet will show, and not run as a formula."""

from pathlib import Path

import polars as pl

# Apostrophes before the sign count too, so that undoing the escape is exact.
FORMULA = r"'*[=+\-@\t\r]"


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return pl.when(text.str.contains(f"^{FORMULA}")).then("'" + text).otherwise(text).name.keep()


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Undo `escape_formulas`, when reading our own CSV files such as bank.csv."""
    return text.str.replace(f"^'({FORMULA})", "${1}")


def write_csv(table: pl.LazyFrame, path: Path) -> None:
    """Stream `table` to `path`, escaping formulas. Floats are written to read back exactly."""
    schema = table.collect_schema()
    names = pl.DataFrame({"name": schema.names()}, schema={"name": pl.String})
    headers = names.select(escape_formulas(pl.col("name"))).to_series()
    table.select(
        _escape_column(pl.nth(index), dtype).alias(header)
        for index, (header, dtype) in enumerate(zip(headers, schema.dtypes(), strict=True))
    ).sink_csv(path)


def _escape_column(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.List:
        return escape_formulas(column.cast(pl.List(pl.String)).list.join(";"))
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return escape_formulas(column.cast(pl.String))
    return column
