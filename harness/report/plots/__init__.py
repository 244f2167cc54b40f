"""The only code that loads matplotlib. A plot is a module with `draw(results) -> Figure`."""
