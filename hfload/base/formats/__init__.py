"""Vocabulary files: a file comes in, and a `Vocabulary` goes out, which holds what one of the engines is built from.

`detect.py` has one row for each format, and finds the row for a model's files. To add a format, write a reader that
returns a `Vocabulary` (see `contents.py`), give it a row, and list its file's name in `sources/files.py`.
"""
