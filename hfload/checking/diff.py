"""Do two models tokenize alike? What they do is compared, and not how their files say it."""

from collections.abc import Callable, Iterator

from hfload.checking import chat_differences, text_differences, token_differences
from hfload.checking.model import Model
from hfload.checking.results import Difference
from hfload.tokenizer import Tokenizer

Comparison = Callable[[Model, Model], Iterator[Difference]]

# Causes come before their effects. Each is named for the kind of difference that it gives.
COMPARISONS: tuple[Comparison, ...] = (
    token_differences.vocabulary,
    token_differences.special_tokens,
    token_differences.named_token,
    token_differences.stop_ids,
    text_differences.frame,
    text_differences.text,
    text_differences.added_token_text,
    text_differences.decoding,
    chat_differences.templates,
    chat_differences.prompt,
    chat_differences.chat_ids,
)


def diff(a: Tokenizer, b: Tokenizer) -> list[Difference]:
    """How two tokenizers differ. The differences that are `expected` come last.

    >>> diff(tok, tok)
    []
    >>> other = hfload.load("fixtures/tokenizer-json", special_tokens={"pad": "<|end|>"})
    >>> [(each.kind, each.a, each.b) for each in diff(tok, other)]
    [('named_token', "'<|pad|>' (480)", "'<|end|>' (482)")]
    """
    first = Model(a)
    second = Model(b)
    differences = [difference for compare in COMPARISONS for difference in compare(first, second)]
    return sorted(differences, key=lambda difference: difference.expected)
