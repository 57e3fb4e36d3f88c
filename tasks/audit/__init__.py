"""The coverage audit: each band, on cohorts simulated from a study's own test (docs/audit.md)."""
