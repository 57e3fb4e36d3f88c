"""The many-facet fit, its tables and its cut scores."""
