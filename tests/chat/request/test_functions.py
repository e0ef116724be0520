import enum
import json
from typing import Literal

import pytest
from support import U, fixture

import hfload
from hfload.chat.request.functions import function_schema


class Unit(enum.Enum):
    C, F = "c", "f"


def forecast(
    city: str,
    days: list[int],
    unit: Unit,
    span: tuple[int, float] | None = None,
    mode: Literal["a", 1] = "a",
    tag: int | str = 0,
    by: dict[str, bool] | None = None,
) -> str:
    """Get the forecast.

    It may be wrong.

    Args:
        city: Where to look,
            by name (choices: ["Paris", "Rome"])
        days (list): Which days
        unit: The unit
        span: A range
        mode: A mode
        tag: A tag
        by: Switches

    Returns:
        The forecast.
    """


def test_functions_as_tools():
    assert '"required": ["city", "days", "unit"]' in fixture().render([U("q")], tools=[forecast])
    with pytest.raises(hfload.MessageError, match="no docstring"):
        fixture().render([U("q")], tools=[lambda x: x])


def test_function_schema_is_transformers(transformers5):
    assert json.dumps(function_schema(forecast)) == json.dumps(transformers5.utils.get_json_schema(forecast))
