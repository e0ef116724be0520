"""Results in, a file out.

A worker has `packing.py` put a chunk's results in a form that is cheap to send. The main process gives that to
`writing.py`, which writes JSON Lines itself and Parquet with `parquet.py`, to a file from `destinations.py`.
"""

from hfload.dataset.outputs.destinations import blaming, destination, is_standard_output, is_stream
from hfload.dataset.outputs.packing import Format, Packed, Packer, packer_for
from hfload.dataset.outputs.writing import format_for, writing

__all__ = [
    "Format",
    "Packed",
    "Packer",
    "blaming",
    "destination",
    "format_for",
    "is_standard_output",
    "is_stream",
    "packer_for",
    "writing",
]
