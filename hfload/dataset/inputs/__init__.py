"""Paths in, chunks of rows out, in constant memory.

`shards.py` lists the files that the paths stand for. `streams.py` opens one, whether it is compressed or a pipe, and
`chunks.py` tells its format by its content and has `json_rows.py`, `csv_rows.py` or `arrow_rows.py` find its rows.
"""

from hfload.dataset.inputs.chunks import Chunk, read_chunks
from hfload.dataset.inputs.row import Row
from hfload.dataset.inputs.shards import Shards, list_shards
from hfload.dataset.inputs.streams import STDIN, name_of

__all__ = ["STDIN", "Chunk", "Row", "Shards", "list_shards", "name_of", "read_chunks"]
