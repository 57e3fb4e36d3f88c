"""Estimating the items' parameters, and linking them to the bank."""
