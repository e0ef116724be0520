"""pyarrow, which is optional and slow to import."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from hfload.errors import ArgumentError

_MISSING = "Parquet, Arrow and .zst need pyarrow; run `pip install pyarrow`, or install hfload's parquet extra"


def import_pyarrow(name: str = "pyarrow") -> Any:
    """pyarrow or one of its modules."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ArgumentError(_MISSING) from error


def require_pyarrow() -> None:
    """Fail now if it will be missed later, without the time that importing it takes."""
    if find_spec("pyarrow") is None:
        raise ArgumentError(_MISSING)
