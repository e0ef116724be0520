"""A reply's content or reasoning, as it grows."""

from hfload.prefixes import common_prefix_length
from hfload.replies.cursor import skip_space

_MAX_JOINING_SPACE = 2  # characters kept between two stretches of text that a marker parted: a blank line


class Text:
    """Marked text. Whitespace waits until it is known not to be the padding of a marker."""

    def __init__(self, *, follows_marker: bool, drops_one_space: bool = False) -> None:
        self.is_fresh = True  # nothing visible has been added since the start, or since the last marker
        self.first_character = ""  # that is visible
        self.already_shown = ""  # how the text starts, if `take_new` is to leave that out
        self._follows_marker = follows_marker
        self._drops_one_space = drops_one_space  # Mistral 7B puts a space before a reply
        self._taken: list[str] = []
        self._new: list[str] = []
        self._waiting_space: list[str] = []

    def add(self, text: str) -> None:
        visible = text.strip()
        if not visible:
            self._waiting_space.append(text)
            return
        start = skip_space(text, 0)
        space = "".join(self._waiting_space) + text[:start]
        self._new.append(self._without_padding(space) + visible)
        self._waiting_space = [text[start + len(visible) :]]
        self.is_fresh = False
        self.first_character = self.first_character or visible[0]

    def pass_on(self, text: str) -> str:
        """`add` and `take_new` in one step, for a text that is not fresh and has nothing else to give or leave out."""
        new = text.rstrip()
        if new == text and not self._waiting_space:
            self._taken.append(new)
            return new
        trailing_space = text[len(new) :]
        if new:
            new = "".join(self._waiting_space) + new
            self._waiting_space = []
            self._taken.append(new)
        if trailing_space:
            self._waiting_space.append(trailing_space)
        return new

    def _without_padding(self, space: str) -> str:
        """As much of the whitespace before some text as is the model's own."""
        if not self.is_fresh:
            return space
        if self.first_character:
            return space[:_MAX_JOINING_SPACE] or "\n"
        if not self._follows_marker:
            return space
        indentation = space.rpartition("\n")[2]
        return indentation.removeprefix(" ") if self._drops_one_space else indentation

    def interrupt(self) -> None:
        """Take note that a marker stands here."""
        self._follows_marker = True
        self.is_fresh = True

    def keep_trailing_space(self) -> None:
        """Count the whitespace that is waiting as the model's own, unless it only follows a marker."""
        if not self.is_fresh:
            self._new += self._waiting_space
            self._waiting_space = []

    def whole(self) -> str:
        """All of the text so far, less the whitespace that is waiting."""
        return "".join(self._taken + self._new)

    def take_new(self) -> str:
        """What was added since this was last asked."""
        if not self._new:
            return ""
        new = "".join(self._new)
        self._taken.append(new)
        self._new = []
        if not self.already_shown:
            return new
        shown = common_prefix_length(new, self.already_shown)
        self.already_shown = self.already_shown[shown:] if shown == len(new) else ""
        return new[shown:]
