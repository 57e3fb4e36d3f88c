"""A run's folder: what goes in it, publishing it, and reading it later."""
