"""Reading and checking the items file, the bank and the responses."""
