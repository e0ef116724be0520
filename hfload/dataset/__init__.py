"""Tokenize whole datasets: on every core of one machine, or as a batch function for datasets and Ray.

Rows come in, and `input_ids` and `labels` go out. `columns.py` says what each column is for, and `rows.py` reads a
row from them: its `examples.py` and its `media.py`, with nothing `left_out.py`. `tokenizing.py` turns those into
`samples.py`, and `batch.py` is the batch function. For files, `run.py` takes chunks of `input_rows.py` from
`input_files.py`, has `workers.py` tokenize each, adds up a `summary.py`, and writes with `outputs.py`.
"""
