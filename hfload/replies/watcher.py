"""What the readers of a call report while they read it."""

from typing import Any

from hfload.notes import Note


class Watcher:
    """Follows one call. This one takes no notice: `CallDraft` is the one that follows a reply's calls.

    All text is marked. The pieces of a value are for streaming only, and `end_argument` has the last word.
    """

    def slip(self, note: Note) -> None:
        """The call strays from its format."""

    def set_name(self, name: str) -> None:
        """The tool's name has been read."""

    def set_id(self, id: str) -> None:
        """The call's own id has been read."""

    def see_other_key(self) -> None:
        """The call's JSON object has a key that its format lacks."""

    def see_arguments_key(self) -> None:
        """The call's JSON object states its arguments, though they may be none."""

    def is_parameter(self, key: str) -> bool:
        """Whether the tool is known to have this parameter."""
        return False

    def begin_argument(self, key: str) -> None:
        """An argument's key has been read."""

    def add_string(self, piece: str) -> None:
        """More of a value that is written as a string."""

    def add_raw(self, piece: str) -> None:
        """More of a value whose type only the schema can tell."""

    def add_json(self, piece: str) -> None:
        """More of a value that is a list or an object, as `json.dumps` would write it."""

    def end_argument(self, value: Any) -> None:
        """The whole value has been read."""
