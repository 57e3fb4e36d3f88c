"""The stages of an item test."""
