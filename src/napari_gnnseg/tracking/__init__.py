"""Objects over time, and their measurements. Needs no torch."""
