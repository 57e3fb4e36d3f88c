"""Writing simulated studies, with their true values."""
