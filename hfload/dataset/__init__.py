"""Tokenize whole datasets: on every core of one machine, or as a batch function for datasets and Ray.

Rows of chats come in, and `input_ids` and `labels` go out. `rows.py` reads a row's shape as a conversation, and
`batch.py` is the batch function. For a file, `run.py` takes chunks of rows from `inputs.py`, has `workers.py` run
`work.py` on each, adds up a `summary.py`, and writes with `outputs.py`.
"""
