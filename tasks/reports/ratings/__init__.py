"""The reports of a rated assessment."""
