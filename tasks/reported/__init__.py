"""From theta to the reported score: the scale, norms, band and published table."""
