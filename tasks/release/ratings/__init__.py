"""The release checks of a rated assessment."""
