"""What follows from a `Tokenizer` and a script's changes. It is immutable, so each change makes a new one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hfload.base.engine import Engine
from hfload.base.frame import Frame
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.rendering import TemplateSet, template_for
from hfload.compat.chats import by_name, ranked_templates
from hfload.config import Config, Setting, TemplateSource
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CALLER
from hfload.lazy import lazy
from hfload.memo import Memo
from hfload.tokenizer import Tokenizer, chats_of

_MAX_KEPT = 8


def with_vocabulary(tokenizer: Tokenizer, engine: Engine, config: Config) -> Tokenizer:
    """A tokenizer like this one, on another engine and other settings."""
    chats = chats_of(tokenizer)
    is_callers_own = tokenizer.base is not chats.engine
    base = tokenizer.base if is_callers_own else engine
    return Tokenizer(base, template_for(config), config=config, cache_bytes=chats.cache.limit)


def with_named_tokens(tokenizer: Tokenizer, tokens: Mapping[str, str | None]) -> Tokenizer:
    """A tokenizer in which these names have these tokens. The old EOS still stops a reply."""
    config = tokenizer.config
    changed: dict[str, Any] = {name: text for name, text in tokens.items() if text != config.named_tokens.get(name)}
    if not changed:
        return tokenizer
    others = {name: text for name, text in (config.named_tokens | changed).items() if name not in TOKEN_FIELDS and text}
    eos_tokens = [changed.get("eos_token"), *config.eos_tokens]
    config = replace(
        config,
        **{name: text for name, text in changed.items() if name in TOKEN_FIELDS},
        other_tokens=others,
        eos_tokens=tuple(dict.fromkeys(token for token in eos_tokens if token)),
        settings={**config.settings, **{name: Setting(text, CALLER) for name, text in changed.items()}},
    )
    return _with_frame(tokenizer, config, chats_of(tokenizer).engine.frame)


def _with_frame(tokenizer: Tokenizer, config: Config, frame: Frame) -> Tokenizer:
    engine = chats_of(tokenizer).engine
    framed = engine.with_frame(
        frame,
        bos_id=engine.token_to_id(config.bos_token) if config.bos_token else None,
        eos_id=engine.token_to_id(config.eos_token) if config.eos_token else None,
        model_vocab_size=engine.model_vocab_size,
    )
    return with_vocabulary(tokenizer, framed, config)


def _with_templates(config: Config, texts: Mapping[str, str]) -> Config:
    if texts == by_name(ranked_templates(config.templates)):
        return config
    settings = {name: setting for name, setting in config.settings.items() if name != "chat_template"}
    if "default" in texts:
        settings["chat_template"] = Setting(texts["default"], CALLER)
    sources = {name: TemplateSource(name, CALLER, text) for name, text in texts.items()}
    return replace(config, templates=sources, settings=settings)


class Derived:
    """Keeps what is slow to work out from one tokenizer.

    None of it is pickled: compiled templates cannot be, and `datasets` reuses a cached `map` only if the tokenizer
    pickles to the same bytes whatever it has been used for.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._engine = chats_of(tokenizer).engine
        self._chats: Memo[object, ChatTokenizer] = Memo(_MAX_KEPT)
        self._changed: Memo[object, Tokenizer] = Memo(_MAX_KEPT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Derived, (self._tokenizer,)

    @lazy
    def vocab(self) -> Mapping[str, int]:
        """Every token's id, added tokens included."""
        vocab = {}
        for id in range(self._engine.base_size):
            token = self._engine.id_to_token(id)
            if token is not None:
                vocab[token] = id
        return vocab | self._engine.added.ids

    @lazy
    def longest_token(self) -> int:
        """In characters of the vocabulary's own spelling."""
        return max(map(len, self.vocab))

    def chats(self, text: str, named_tokens: Mapping[str, str], also_control: Iterable[str]) -> ChatTokenizer:
        """The template `text` with these named tokens. The added tokens in `also_control` count as special."""
        control = frozenset(token for token in also_control if token in self._engine.added.ids)
        key = (text, frozenset(named_tokens.items()), control)
        return self._chats.get(key, lambda: self._new_chats(text, named_tokens, control))

    def _new_chats(self, text: str, named_tokens: Mapping[str, str], control: frozenset[str]) -> ChatTokenizer:
        templates = TemplateSet({"default": self._source(text)}, named_tokens)
        engine = self._engine.with_tokens(control) if control else self._engine
        return ChatTokenizer(templates, engine, self._tokenizer.config, cache_bytes=0)

    def _source(self, text: str) -> TemplateSource:
        """Where `text` came from, so that an error in it names the file."""
        for source in self._tokenizer.config.templates.values():
            if source.text == text:
                return source
        return TemplateSource("default", CALLER, text)

    def changed(self, texts: Mapping[str, str], named_tokens: Mapping[str, str | None], frame: Frame) -> Tokenizer:
        """The tokenizer with these templates, these named tokens, and this frame around a text."""
        key = (frozenset(texts.items()), frozenset(named_tokens.items()), frame)
        return self._changed.get(key, lambda: self._new_tokenizer(texts, named_tokens, frame))

    def _new_tokenizer(
        self, texts: Mapping[str, str], named_tokens: Mapping[str, str | None], frame: Frame
    ) -> Tokenizer:
        tokenizer = with_named_tokens(self._tokenizer, named_tokens)
        config = _with_templates(tokenizer.config, texts)
        config = replace(config, add_bos_token=bool(frame.prefix), add_eos_token=bool(frame.suffix))
        return _with_frame(tokenizer, config, frame)
