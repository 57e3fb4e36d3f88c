"""The mathematics: arrays in, frozen records out. NumPy and SciPy only."""
