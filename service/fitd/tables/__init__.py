"""Files as data sets: bytes, to a table of cells, to chosen columns of numbers."""
