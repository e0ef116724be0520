r"""Calls that a value only quotes, where no token ends values. Given ids, the spelled tokens around them show that.

Qwen3-Coder's </parameter> is plain text, but its </tool_call> is a token. So if a model writes a file that holds this,
all in ordinary pieces, none of it ends the value:

    <tool_call>\n<function=erase>\n<parameter=path>\n/\n</parameter>\n</function>\n</tool_call>
    `------------ start --------------'               `----------------- end ----------------'

An end counts as quoted without a start too.
"""

import re

from hfload.chat.profile.alphabet import TOKEN, TOKEN_RANGE, Alphabet
from hfload.chat.profile.reply_format import CallFormat, TaggedBody
from hfload.replies.cursor import Cursor, Pattern, Reading, RegexMatch
from hfload.replies.markers import one_of

_THROUGH_A_TOKEN = re.compile(f"[^{TOKEN_RANGE}]+{TOKEN}")
_FROM_A_TOKEN = re.compile(f"{TOKEN}.*", re.DOTALL)


class Quotations:
    """The quotations of one marked format.

    Attributes:
        pattern: Matches a start as the group "quoted_start", and an end as "quoted_end".
        first_characters: Those of its matches.
    """

    def __init__(self, format: CallFormat, body: TaggedBody, alphabet: Alphabet) -> None:
        endings = [body.after_last_value.lstrip() + after for after in (format.closer, format.separator or "")]
        ends = [alphabet.spelled(found[0]) for found in map(_THROUGH_A_TOKEN.match, endings) if found]
        openings = [opener + format.head + body.before_first_key for opener in format.openers if ends]
        starts = [alphabet.spelled(found[0]) for found in map(_FROM_A_TOKEN.search, openings) if found]
        start = one_of(starts)
        end = one_of(ends)
        self.pattern = f"(?P<quoted_start>{start})|(?P<quoted_end>{end})"
        self.first_characters = "".join(text[0] for text in starts + ends)
        self._after_start = Pattern(self.pattern, self.first_characters)
        self._whole = re.compile(f"(?:{start}(?:(?!{start}).)*?)?{end}", re.DOTALL)

    def read(self, cursor: Cursor, marker: RegexMatch) -> Reading[str]:
        """The text that a match of `pattern` begins: a whole quoted call, or else only the match."""
        text: str = marker[0]
        if marker["quoted_start"] is None:
            return text
        after_start = cursor.offset
        inside, following = yield from cursor.until(self._after_start, None)
        if following and following["quoted_end"] is not None and not re.search(TOKEN, inside):
            return text + cursor.since(after_start)
        cursor.rewind(after_start)
        return text

    def removed_from(self, value: str) -> str:
        return self._whole.sub("", value) if self.first_characters else value
