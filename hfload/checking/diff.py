"""Do two models tokenize alike? Their tables are compared whole, and what they do is tried on samples."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from hfload.chat.encoding import TokenizedChat
from hfload.checking import samples, token_differences
from hfload.checking.model import Model
from hfload.checking.results import Difference, clipped, listed, quoted
from hfload.checking.rules import have_same_algorithm, have_same_merges
from hfload.checking.samples import NamedRequest
from hfload.checking.token_differences import spelled_ids
from hfload.errors import HfloadError, TemplateError
from hfload.prefixes import common_prefix_length
from hfload.tokenizer import Tokenizer

# --- Differences in the prompts that they give a chat ---

_MOST_EXAMPLES = 3
_CONTEXT = 20  # how many characters to show on each side of what differs
_LONGEST_REASON = 160
_IDS_SHOWN = 4


class _Parting(NamedTuple):
    """What is left of two prompts without the start and the end that they share."""

    a: str
    b: str


def _template_names(model: Model) -> list[str]:
    """Those of its best file. The others' go by their files' names, and OpenVINO's simplified one is a stand-in."""
    names = [name for name, source in model.config.templates.items() if name == source.name]
    return sorted({"default" if name == "simplified" else name for name in names})


def templates(a: Model, b: Model) -> Iterator[Difference]:
    """One has a chat template, or a named one, that the other lacks."""
    first = _template_names(a)
    second = _template_names(b)
    if first != second:
        summary = "they have different named templates" if first and second else "only one has a chat template"
        yield Difference("templates", summary, listed(first) or "none", listed(second) or "none")


def _chats(a: Model, b: Model) -> Iterator[NamedRequest]:
    """The samples, then a question with each variable switched on and off, then some with each named template."""
    if not a.config.templates or not b.config.templates:
        return
    yield from samples.ALL_CHATS
    for variable in sorted({*_variables(a), *_variables(b)}):
        for value in (True, False):
            yield NamedRequest(f"{variable}={value}", samples.QUESTION.request | {"variables": {variable: value}})
    for name in _template_names(a):
        if name != "default" and name in _template_names(b):
            for chat in samples.ALL_CHATS:
                yield NamedRequest(f"{chat.name} in the template {quoted(name)}", chat.request | {"template": name})


def _variables(model: Model) -> tuple[str, ...]:
    try:
        return model.tokenizer.capabilities.variables
    except TemplateError:
        return ()


def prompt(a: Model, b: Model) -> Iterator[Difference]:
    """The simplest chat for each way in which the prompts differ. A chat that both refuse is no difference."""
    seen: list[_Parting] = []
    for chat in _chats(a, b):
        first = a.attempt(chat)
        second = b.attempt(chat)
        if _text(first) == _text(second):
            continue
        if isinstance(first, HfloadError) or isinstance(second, HfloadError):
            summary = f"only one of them takes {chat.name}"
            parting = _Parting(_verdict(first), _verdict(second))
            shown = parting
        else:
            summary = f"the prompts differ for {chat.name}"
            parting = _parting(first.text, second.text)
            shown = _Parting(_excerpt(first.text, second.text), _excerpt(second.text, first.text))
        if not any(_explains(earlier, parting) for earlier in seen):
            seen.append(parting)
            yield Difference("prompt", summary, shown.a, shown.b, chat.request)
        if len(seen) == _MOST_EXAMPLES:
            return


def _text(outcome: TokenizedChat | HfloadError) -> str | None:
    return outcome.text if isinstance(outcome, TokenizedChat) else None


def _verdict(outcome: TokenizedChat | HfloadError) -> str:
    return f"an error: {clipped(str(outcome), _LONGEST_REASON)}" if isinstance(outcome, HfloadError) else "a prompt"


def _parting(first: str, second: str) -> _Parting:
    start = common_prefix_length(first, second)
    end = common_prefix_length(first[start:][::-1], second[start:][::-1])
    return _Parting(first[start : len(first) - end], second[start : len(second) - end])


def _explains(earlier: _Parting, later: _Parting) -> bool:
    """Whether two prompts part as an earlier pair did."""
    return later.a.startswith(earlier.a) and later.b.startswith(earlier.b)


def _excerpt(text: str, other: str) -> str:
    """A prompt around the place at which it parts from another."""
    shared = common_prefix_length(text, other)
    start = max(shared - _CONTEXT, 0)
    end = shared + len(_parting(text, other).a) + _CONTEXT
    before = "..." if start else ""
    after = "..." if end < len(text) else ""
    return quoted(before + text[start:end] + after)


def chat_ids(a: Model, b: Model) -> Iterator[Difference]:
    """The same prompt with different ids, which shows whether a difference in text reaches ordinary chats."""
    for chat in _chats(a, b):
        first = a.attempt(chat)
        second = b.attempt(chat)
        if isinstance(first, HfloadError) or isinstance(second, HfloadError):
            continue
        if first.text == second.text and first.ids != second.ids:
            start = common_prefix_length(first.ids, second.ids)
            shown = slice(start, start + _IDS_SHOWN)
            summary = f"the same prompt gets different ids for {chat.name}, from position {start}"
            in_a = spelled_ids(a, first.ids[shown])
            in_b = spelled_ids(b, second.ids[shown])
            yield Difference("chat_ids", summary, in_a, in_b, chat.request)
            return


# --- What samples cannot settle ---

_SPELLINGS = ("Ġqzx", "▁qzx", "<0x0A>", "qzx</w>")


def _unproved(a: Model, b: Model) -> list[str]:
    """The parts that the two write differently. They may still do the same, as two regular expressions may."""
    first = a.rules
    second = b.rules
    is_known = first.known and second.known
    shared_tokens = first.matching.keys() & second.matching.keys()
    is_same = {
        "normalizer": is_known and first.normalizer == second.normalizer,
        "pre_tokenizer": is_known and first.pre_tokenizer == second.pre_tokenizer,
        "algorithm": is_known and have_same_algorithm(first, second),
        "merges": is_known and have_same_merges(first, second) and first.tied == second.tied,
        "added_tokens": is_known and all(first.matching[token] == second.matching[token] for token in shared_tokens),
        "decoder": is_known and _decoder(a) == _decoder(b),
        "templates": _all_that_renders(a) == _all_that_renders(b),
    }
    return [part for part, same in is_same.items() if not same]


def _decoder(model: Model) -> object:
    """The bytes of each kind of spelling and what is stripped from a text, or else the decoder's steps."""
    engine = model.engine
    if not engine.decodes_bytes:
        return model.rules.decoder
    return list(map(engine.bytes_of, _SPELLINGS)), engine.strips_first_space, engine.strips_last_space


def _all_that_renders(model: Model) -> object:
    """The templates that serve requests, and the named tokens that they may print."""
    sources = [model.template(has_tools=False), model.template(has_tools=True)]
    sources += [model.config.templates.get(name) for name in _template_names(model)]
    texts = [source.text for source in sources if source]
    return texts, {name: token for name, token in model.config.named_tokens.items() if name in "".join(texts)}


# --- All the comparisons ---

Comparison = Callable[[Model, Model], Iterator[Difference]]

# Each is named for the kind of difference that it gives.
COMPARISONS: tuple[Comparison, ...] = (
    token_differences.vocabulary,
    token_differences.special_tokens,
    token_differences.named_token,
    token_differences.stop_ids,
    token_differences.frame,
    token_differences.text,
    token_differences.merges,
    token_differences.scores,
    token_differences.added_token_text,
    token_differences.decoding,
    templates,
    prompt,
    chat_ids,
)


class Compared(NamedTuple):
    """What `diff` found. Two tokenizers are proved the same only if both lists are empty."""

    differences: list[Difference]  # those that are `expected` come last
    unproved: list[str]  # the parts, such as "pre_tokenizer", that are written differently and were only sampled


def diff(a: Tokenizer, b: Tokenizer) -> Compared:
    """How two tokenizers differ.

    >>> diff(tok, tok)
    Compared(differences=[], unproved=[])
    >>> other = hfload.load("fixtures/tokenizer-json", special_tokens={"pad": "<|end|>"})
    >>> [(each.kind, each.a, each.b) for each in diff(tok, other).differences]
    [('named_token', "'<|pad|>' (480)", "'<|end|>' (482)")]
    """
    first = Model(a)
    second = Model(b)
    differences = [difference for compare in COMPARISONS for difference in compare(first, second)]
    return Compared(sorted(differences, key=lambda difference: difference.expected), _unproved(first, second))
