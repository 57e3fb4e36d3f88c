"""The one reader of users' files. Every format becomes rows of text with true line numbers."""

from .batch import ResponseBatch
from .codes import response_code
from .convert import typed, typed_with_problems
from .header import ROW_NAMES, ROW_NUMBERS
from .responses import read_responses
from .table import TextTable, read_table

__all__ = [
    "ROW_NAMES",
    "ROW_NUMBERS",
    "ResponseBatch",
    "TextTable",
    "read_responses",
    "read_table",
    "response_code",
    "typed",
    "typed_with_problems",
]
