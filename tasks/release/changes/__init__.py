"""What changed between two runs, why, and for whom."""
