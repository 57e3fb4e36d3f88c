"""The steps that item tests and ratings share."""
