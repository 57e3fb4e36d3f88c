"""Stage 4: standard errors of measurement, bands and flags, and the scores table."""
