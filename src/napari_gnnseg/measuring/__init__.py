"""Measuring any labels, scoring them against true ones, and exporting them."""
