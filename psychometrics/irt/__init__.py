"""Item response theory: the item model, calibration and theta."""
