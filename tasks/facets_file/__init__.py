"""FACETS specification files, read and written (docs/facets-files.md)."""

from .read import Specification, data_files, read_specification
from .write import write_specification

__all__ = ["Specification", "data_files", "read_specification", "write_specification"]
