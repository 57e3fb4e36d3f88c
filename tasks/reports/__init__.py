"""Reports. What is not about items lives here, for any kind of study to use."""
