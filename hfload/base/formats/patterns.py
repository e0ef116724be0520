"""Split patterns, which rank files and vocab.json do not carry. `pattern=` takes these names too."""

from hfload.errors import ArgumentError, choices, show

SUFFIXES = r"'s|'t|'re|'ve|'m|'ll|'d"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"  # line ends; spaces, but for one that starts a word; any others
_WORD_START = r"[^\r\n\p{L}\p{N}]?"  # one space or symbol goes with the word after it
_REGEX_SIGNS = "\\[(|+*"


def uncased(digits: str, letter: str = r"\p{L}", marks: str = "", spaces: str = SPACES) -> str:
    """GPT-4's pattern and its kin, in which a word is any run of letters."""
    symbols = rf" ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*"
    return "|".join([f"(?i:{SUFFIXES})", f"{_WORD_START}{letter}+", digits, symbols, spaces])


def cased_words(suffix: str = f"(?i:{SUFFIXES})?", but: str = "") -> str:
    """Words as GPT-4o has them, where a capital starts a new one: "camelCase" is two."""
    upper = rf"[\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{but}]"
    lower = rf"[\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{but}]"
    return f"{_WORD_START}{upper}*{lower}+{suffix}|{_WORD_START}{upper}+{lower}*{suffix}"


def cased(words: str, digits: str = r"\p{N}{1,3}", after_symbols: str = r"[\r\n/]") -> str:
    """GPT-4o's pattern and its kin."""
    return "|".join([words, digits, rf" ?[^\s\p{{L}}\p{{N}}]+{after_symbols}*", SPACES])


PATTERNS = {
    "gpt2": rf"{SUFFIXES}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+",
    "llama3": uncased(r"\p{N}{1,3}"),
    "qwen2": uncased(r"\p{N}"),
    "qwen3.5": uncased(r"\p{N}", letter=r"[\p{L}\p{M}]", marks=r"\p{M}"),
    "o200k": cased(cased_words()),
    "kimi": r"[\p{Han}]+|" + cased(cased_words(but=r"&&[^\p{Han}]"), after_symbols=r"[\r\n]"),
}
TEKKEN = cased(cased_words(suffix=""), digits=r"\p{N}")
CLIP = rf"{SUFFIXES}|[\p{{L}}]+|[\p{{N}}]|[^\s\p{{L}}\p{{N}}]+"
REMEDY = f"pass pattern= a regular expression or one of {', '.join(PATTERNS)}"


def expand(pattern: str) -> str:
    """A name's pattern. Anything else must be a regular expression, not a misspelt name."""
    if pattern in PATTERNS:
        return PATTERNS[pattern]
    if not isinstance(pattern, str) or set(pattern).isdisjoint(_REGEX_SIGNS):
        raise ArgumentError(f"pattern={show(pattern)} is no regular expression; {choices(pattern, PATTERNS)}")
    return pattern
