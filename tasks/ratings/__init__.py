"""The stages of a rated assessment."""
