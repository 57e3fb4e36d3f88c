"""The reports of an item test."""
