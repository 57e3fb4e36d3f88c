"""Reading and writing files. Every format is read into rows of text with true line numbers.

`read_table` (table.py) reads a whole input, and `read_responses` (responses.py) reads responses in
batches. Both open their files through formats.py, which picks the reader for each format.
"""
