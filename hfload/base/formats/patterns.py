"""Split patterns, which rank files and vocab.json do not carry. `pattern=` takes these names too."""

from hfload.errors import ArgumentError, choices, show

_SUFFIXES = r"'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _uncased(digits: str, letter: str = r"\p{L}", marks: str = "") -> str:
    return rf"(?i:{_SUFFIXES})|[^\r\n\p{{L}}\p{{N}}]?{letter}+|{digits}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased(but: str, after_symbols: str) -> str:
    upper, lower = rf"[\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{but}]", rf"[\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{but}]"
    words = (rf"[^\r\n\p{{L}}\p{{N}}]?{word}(?i:{_SUFFIXES})?" for word in (f"{upper}*{lower}+", f"{upper}+{lower}*"))
    return "|".join([*words, r"\p{N}{1,3}", rf" ?[^\s\p{{L}}\p{{N}}]+{after_symbols}*", _SPACES])


PATTERNS = {
    "gpt2": rf"{_SUFFIXES}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+",
    "llama3": _uncased(r"\p{N}{1,3}"),
    "qwen2": _uncased(r"\p{N}"),
    "qwen3.5": _uncased(r"\p{N}", r"[\p{L}\p{M}]", r"\p{M}"),
    "o200k": _cased("", r"[\r\n/]"),
    "kimi": r"[\p{Han}]+|" + _cased(r"&&[^\p{Han}]", r"[\r\n]"),
}
CLIP = rf"{_SUFFIXES}|[\p{{L}}]+|[\p{{N}}]|[^\s\p{{L}}\p{{N}}]+"
REMEDY = f"pass pattern= a regular expression or one of {', '.join(PATTERNS)}"


def expand(pattern: str) -> str:
    """A name's pattern; anything else must be a regular expression, not a misspelt name."""
    if pattern in PATTERNS:
        return PATTERNS[pattern]
    if not isinstance(pattern, str) or not set(pattern) & set("\\[(|+*"):
        raise ArgumentError(f"pattern={show(pattern)} is no regular expression; {choices(pattern, PATTERNS)}")
    return pattern
