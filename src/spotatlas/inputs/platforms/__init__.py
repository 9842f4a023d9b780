"""The formats that hold counts: a file for each, and `table.py` to say which one a path has."""
