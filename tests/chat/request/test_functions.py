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


def test_a_description_goes_on_past_a_colon():
    def fetch(url: str, retries: int):
        """Fetch a page.

        Args:
            url: An address, such as
            https://example.com/a
                Note: it is not checked.
                retries: they do not apply to it.
                Raises: no alarm.
            retries: How often
            gone: An argument that was removed

        Example:
            fetch("x", 1)
        """

    properties = function_schema(fetch)["function"]["parameters"]["properties"]
    assert [schema["description"] for schema in properties.values()] == [
        "An address, such as https://example.com/a Note: it is not checked. retries: they do not apply to it. "
        "Raises: no alarm.",
        "How often",
    ]
