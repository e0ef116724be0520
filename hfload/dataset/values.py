"""Undo what storage does to a row's values: JSON kept as text, and Arrow's padding."""

import json
from typing import Any

from hfload.errors import MessageError, show

_PYTHON_NOTATION = ("[{'", "{'")  # how pandas writes a list of dicts into a CSV cell


def decoded(value: Any, name: str) -> Any:
    """A nested value, which datasets often store as JSON text so that every row has one schema. Blank text is None.

    >>> decoded('[{"name": "weather"}]', "tools")
    [{'name': 'weather'}]
    """
    if not isinstance(value, str):
        return value
    if not value or value.isspace():
        return None
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        remedy = "correct it"
        if value.startswith(_PYTHON_NOTATION):
            remedy = "it is in Python's notation, so write the column with json.dumps"
        raise MessageError(f"{name} is {show(value)}, which is not valid JSON ({error}); {remedy}") from None


def without_padding(value: Any, from_numpy: bool = False) -> Any:
    """A value as it was before Arrow stored it, which gives every object in a column the keys of all the others.

    NumPy, Ray's default format, has no null for integers, so it also turns such a column of them into floats.

        >>> without_padding([{"city": None, "days": 3.0}], from_numpy=True)
        [{'days': 3}]
    """
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            if type(item) is str:  # most are, and this saves a call
                fields[key] = item
            elif item is not None:
                fields[key] = without_padding(item, from_numpy)
        return fields
    if isinstance(value, list):
        return [without_padding(item, from_numpy) for item in value]
    if hasattr(value, "tolist"):
        return without_padding(value.tolist(), from_numpy=value.dtype == object)
    if from_numpy and isinstance(value, float) and value.is_integer():
        return int(value)
    return value
