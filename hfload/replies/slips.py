"""The notes for slips: places where a reply strays from its template, but can be read in only one way."""

from hfload.notes import Note

REPEATED_MARKER = Note("repeated_marker", "a marker of reasoning is repeated, and was read once")
CALL_IN_REASONING = Note("call_in_reasoning", "the reply ends in a call without closing its reasoning")
MISSING_OPENER = Note("missing_opener", "a call is not opened as the template opens calls")
MISSING_CLOSER = Note("missing_closer", "a call is not closed as the template closes calls")
MISSING_SEPARATOR = Note("missing_separator", "two calls are not parted as the template parts calls")
UNCLOSED_VALUE = Note("unclosed_value", "an argument's value lacks its closing marker, and was ended at the next one")
VARIED_HEADER = Note("varied_header", "a header is not written as the template writes it")
LOOSE_JSON = Note("loose_json", "a call's JSON has Python's quotes or constants, a bare key or a trailing comma")
JSON_FOR_TAGS = Note("json_for_tags", "a call's arguments are JSON, where the template writes each between tags")
PREFIXED_NAME = Note("prefixed_name", "a tool's name has a prefix that the tool lacks, and was read without it")
