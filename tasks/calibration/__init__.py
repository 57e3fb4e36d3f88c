"""Stage 2: item parameters, the link to the bank, and the many-facet fit."""
