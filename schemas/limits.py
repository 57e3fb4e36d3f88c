"""The largest inputs accepted. Each is well above what a real programme brings."""

ITEMS = 20_000
CATEGORIES = 256  # score categories of a rating scale
FACETS = 20
FACETS_RANGE = 5_000_000  # elements in one range of a FACETS file, such as 1-561
COLUMNS = 25_000
DISTINCT_RESPONSES = 10_000  # different response codes in one input
LINE_CHARACTERS = 1_000_000
TABLE_CELLS = 200_000_000  # in a table that is held whole: every input but the responses
TABLE_ROWS = 1_000_000  # of an items file, norms or a raw-to-scale table
BANK_ROWS = 200_000
ANCHOR_ROWS = 5_000_000  # an anchors file may list every examinee
IDLE_LINES = 1_100_000  # empty or unusable lines; a spreadsheet may write 1,048,576 empty ones
ROW_COPIES = 100  # identical rows in one block of a file
STUDY_CHARACTERS = 1_000_000
STUDY_DEPTH = 32  # of tables and lists within each other

DECOMPRESSED_BYTES = 8_000_000_000  # one gzipped file, which is streamed
WORKBOOK_BYTES = 1_000_000_000  # one workbook once unzipped, which is held whole
WORKBOOK_MEMORY = 1_000_000_000  # bytes to open any workbook; a large file is given more

# A compressed file may unpack to this many bytes, plus a multiple of its own size.
FREE_EXPANSION = 50_000_000
EXPANSION = 600  # for gzip and workbooks; rows of 30 answers and 20,000 NAs reach 500
COLUMN_EXPANSION = 2_000  # Parquet and statistical packages, which pack a column at a time

# Long cells that are held until the end, such as a kept note, have a limit of their own.
LONG_CELL = 200  # bytes, above which a cell is long
FREE_LONG_CELLS = 150_000_000  # bytes of long cells that any file may have
LONG_CELL_EXPANSION = 4  # and beyond that, this multiple of the file's size
