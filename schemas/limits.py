"""The largest inputs accepted. Each is well above what a real programme brings."""

ITEMS = 20_000
CATEGORIES = 256  # score categories of a rating scale
FACETS = 20
FACETS_RANGE = 5_000_000  # elements in one range of a FACETS file, such as 1-561
COLUMNS = 25_000
DISTINCT_RESPONSES = 10_000  # different response codes in one input
LINE_CHARACTERS = 1_000_000
TABLE_CELLS = 200_000_000  # in a table that is held whole: every input but the responses
DECOMPRESSED_BYTES = 8_000_000_000  # one gzipped file, which is streamed
WORKBOOK_BYTES = 1_000_000_000  # one workbook once unzipped, which is held whole
SHEET_CELLS = 50_000_000  # from A1 to a sheet's last filled row and column
