"""Turns results into tables, plots and the generated parts of the docs. Needs no GPU."""
