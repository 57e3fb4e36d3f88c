"""What the responses say about the items: counts, keys, statistics and DIF."""
