"""Tokenize whole datasets: on every core of one machine, or as a batch function for datasets and Ray.

Rows come in, and `input_ids` and `labels` go out. `rows.py` tells a row's shape and what it asks to train, with
`messages.py` and `media.py` for its chats. `tokenizing.py` turns that into samples, many rows at a time with
`stages.py`, and `batch.py` is the batch function. For files, `run.py` takes chunks of rows from `input_rows.py`, has
`workers.py` tokenize each, adds up a `summary.py`, and writes with `outputs.py`.
"""
