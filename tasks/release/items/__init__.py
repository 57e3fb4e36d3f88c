"""The release checks of an item test."""
