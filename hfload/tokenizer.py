"""The facade: a base tokenizer and a chat template, as one object."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack, runtime_checkable

from hfload.base.engine import Engine, require_ids, require_text
from hfload.base.foreign import ForeignEngine
from hfload.base.frame import still_needed
from hfload.base.protocol import AllowedSpecial, BaseTokenizer
from hfload.base.segment_cache import DEFAULT_CACHE_BYTES
from hfload.base.stream import Stream
from hfload.chat.chat_tokenizer import ChatModel
from hfload.chat.encoding.encoder import Options, TokenizeOptions, TrainOn, Truncation
from hfload.chat.encoding.result import TokenizedChat
from hfload.chat.rendering.template import ChatTemplate
from hfload.chat.request.request import OnLoss, RenderOptions
from hfload.collate import collate
from hfload.config import Config
from hfload.errors import ArgumentError, TokenError, show
from hfload.lazy import lazy

if TYPE_CHECKING:
    from hfload.replies.parser import ResponseParser
    from hfload.replies.reading import ReplyReading
    from hfload.replies.response import Response

_DEFAULTS = Options()


@runtime_checkable
class ModelTokenizer(Protocol):
    """The chat layer's contract."""

    def tokenize_messages(
        self, messages: Iterable[Any], *, add_generation_prompt: bool | None = None
    ) -> TokenizedChat: ...


class Tokenizer:
    """Immutable, safe across threads and forks, and picklable. `hfload.load` builds one from a model's files."""

    def __init__(
        self,
        base: BaseTokenizer,
        template: ChatTemplate | str | None = None,
        *,
        config: Config | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        if type(cache_bytes) is not int or cache_bytes < 0:
            raise ArgumentError(f"cache_bytes={show(cache_bytes)}; pass a number of bytes, or 0 for no cache")
        template = template if isinstance(template, ChatTemplate) else ChatTemplate(template or {})
        texts = [*(source.text for source in template._set.sources.values()), *template.special_tokens.values()]
        engine = base if isinstance(base, Engine) else ForeignEngine(base, "\n".join(texts))
        if config is None:
            config = _config_of(base, engine, template)
            template = ChatTemplate(template._set.sources, special_tokens=config.named_tokens)
        self._base, self._engine, self._config, self._template = base, engine, config, template
        self._chats = ChatModel(template._set, engine, config, cache_bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._base, self._template, self._config, self._chats.cache.limit)

    def __repr__(self) -> str:
        return f"Tokenizer({self._config.source or self._engine.file!r}, engine={self._engine.name!r})"

    @property
    def base(self) -> BaseTokenizer:
        return self._base

    @property
    def config(self) -> Config:
        return self._config

    @property
    def template(self) -> ChatTemplate:
        return self._template

    @property
    def vocab_size(self) -> int:
        """The highest id plus one."""
        if self._engine is not self._base and not hasattr(self._base, "vocab_size"):
            raise ArgumentError(f"{self._engine.file} does not say how many ids it has; give it a vocab_size attribute")
        return self._engine.vocab_size

    @property
    def bos_id(self) -> int | None:
        return self._id_of(self._config.bos_token)

    @property
    def eos_id(self) -> int | None:
        return self._id_of(self._config.eos_token)

    @property
    def pad_id(self) -> int | None:
        return self._id_of(self._config.pad_token)

    @property
    def stop_ids(self) -> frozenset[int]:
        """Every file's EOS ids, and the tokens with which the template ends the assistant's turn."""
        return self._chats.stop_ids

    @property
    def notes(self) -> tuple[str, ...]:
        """What is odd about this model's files."""
        return self._notes

    @lazy
    def _notes(self) -> tuple[str, ...]:
        return (*self._config.notes, *self._chats.notes())

    def _id_of(self, token: str | None) -> int | None:
        return None if token is None else self._engine.token_to_id(token)

    def token_to_id(self, text: str) -> int | None:
        return self._engine.token_to_id(require_text(text, "the token"))

    def id_to_token(self, id: int) -> str | None:
        return self._engine.id_to_token(require_ids([id])[0])

    def encode(
        self,
        text: str,
        *,
        add_bos: bool | None = None,
        add_eos: bool | None = None,
        allowed_special: AllowedSpecial = "all",
    ) -> list[int]:
        """None adds what the model's files say. A BOS that the text starts with is never doubled."""
        return self._framed(self._engine.encode(text, allowed_special=allowed_special), add_bos, add_eos)

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        add_bos: bool | None = None,
        add_eos: bool | None = None,
        allowed_special: AllowedSpecial = "all",
    ) -> list[list[int]]:
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise ArgumentError(f"texts is {show(texts)}; pass a list of strings, or call encode")
        texts = [require_text(text, f"text {index}") for index, text in enumerate(texts)]
        if allowed_special != "all":
            return [
                self.encode(text, add_bos=add_bos, add_eos=add_eos, allowed_special=allowed_special) for text in texts
            ]
        return [self._framed(ids, add_bos, add_eos) for ids in self._engine.encode_texts(texts)]

    def _framed(self, ids: list[int], add_bos: bool | None, add_eos: bool | None) -> list[int]:
        ids[:0] = still_needed(self._edge("bos", add_bos, self._engine.frame.prefix), ids)
        ids += self._edge("eos", add_eos, self._engine.frame.suffix)
        return ids

    def _edge(self, name: str, wanted: bool | None, usual: tuple[int, ...]) -> tuple[int, ...]:
        token = getattr(self._config, f"{name}_token")
        if wanted is None:
            wanted = bool(usual or (token and getattr(self._config, f"add_{name}_token")))
        if not wanted or usual:
            return usual if wanted else ()
        if (id := self._id_of(token)) is None:
            problem = f"{token!r} is not in the vocabulary" if token else "the model has none"
            raise TokenError(
                f"a {name.upper()} token is needed, but {problem}; pass add_{name}=False, or load with special_tokens="
            )
        return (id,)

    def decode(self, ids: Iterable[int], *, include_special: bool = False, truncate_at_eos: bool = False) -> str:
        """`truncate_at_eos` ends the text before the first of `stop_ids`."""
        if truncate_at_eos:
            ids, stops = require_ids(ids), self.stop_ids
            ids = ids[: next((at for at, id in enumerate(ids) if id in stops), len(ids))]
        return self._engine.decode(ids, include_special=include_special)

    def stream(
        self,
        prompt_ids: Iterable[int] = (),
        *,
        include_special: bool = False,
        stop: str | Iterable[str | int] | None = (),
    ) -> Stream:
        """A decoder for one reply. `prompt_ids` are never returned; they decide whether it starts with a space."""
        return Stream(self._engine, prompt_ids, include_special, () if stop is None else stop)

    def render(self, messages: Iterable[Any], **options: Unpack[RenderOptions]) -> str:
        """The prompt as text; see `ChatTemplate.render`. Text cannot be escaped, so prefer `tokenize_messages`."""
        return self._template.render(messages, **options)

    def tokenize_messages(
        self,
        messages: Iterable[Any],
        *,
        tools: Iterable[Any] | None = None,
        documents: Iterable[Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        now: date | None = None,
        on_loss: OnLoss = "raise",
        allowed_special: AllowedSpecial = (),
        train_on: TrainOn = "assistant",
        add_eos: bool = False,
        max_length: int | None = None,
        truncation: Truncation = "error",
    ) -> TokenizedChat:
        """A chat's ids and loss mask. Control tokens in the caller's text stay text, except `allowed_special`."""
        options = _DEFAULTS
        if (allowed_special, train_on, add_eos, max_length, truncation) != ((), "assistant", False, None, "error"):
            options = Options(self._engine.allowed(allowed_special), train_on, add_eos, max_length, truncation)
        rendering = {
            "tools": tools,
            "documents": documents,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "template": template,
            "variables": variables,
            "now": now,
            "on_loss": on_loss,
        }
        request = self._chats.templates.read(messages, rendering)
        return self._chats.encoder(request).tokenize(request, options)

    def tokenize_batch(self, conversations: Iterable[Any], **options: Unpack[TokenizeOptions]) -> list[TokenizedChat]:
        """A conversation is a list of messages, or a dict with "messages" and its own "tools" or "documents"."""
        return self._chats.tokenize_batch(conversations, options)

    def collate(
        self,
        chats: Iterable[TokenizedChat | Mapping[str, Any]],
        *,
        side: Literal["right", "left"] = "right",
        return_tensors: Literal["np", "pt"] | None = None,
    ) -> dict[str, Any]:
        """Padded `input_ids`, `attention_mask` and `labels`. A model with no pad token is padded with its EOS."""
        pad_id = next((id for id in (self.pad_id, self.eos_id, *sorted(self.stop_ids)) if id is not None), None)
        if pad_id is None:
            raise TokenError(
                "padding needs a token, and the model has no pad or EOS; load it with special_tokens={'pad': ...}"
            )
        return collate(chats, pad_id, side, return_tensors)

    @lazy
    def _replies(self) -> "ReplyReading":
        from hfload.replies.reading import ReplyReading

        return ReplyReading(self._chats)

    def response_parser(
        self, *, prompt: TokenizedChat | str | None = None, tools: Iterable[Any] | None = None
    ) -> "ResponseParser":
        """Read a reply id by id. A chat as `prompt` brings its tools, and may have opened the reasoning."""
        from hfload.replies.parser import ResponseParser

        return ResponseParser(self._replies.start(prompt, tools))

    def parse_response(
        self,
        ids_or_text: Iterable[int] | str,
        *,
        prompt: TokenizedChat | str | None = None,
        tools: Iterable[Any] | None = None,
    ) -> "Response":
        """Read what the model wrote, with its stop token, into an assistant message."""
        return self._replies.start(prompt, tools).read_all(ids_or_text)

    def extend(
        self,
        chat: TokenizedChat,
        sampled_ids: Iterable[int],
        new_messages: Iterable[Any],
        *,
        allowed_special: AllowedSpecial = (),
    ) -> TokenizedChat:
        """A rollout's next prompt. Its ids start with `chat.ids + sampled_ids`, and only sampled ids are trained.

        With no new messages it ends there, as the finished episode.
        """
        from hfload.replies.rollout import extend

        sampled = require_ids(sampled_ids)
        return extend(self._replies, chat, sampled, new_messages, self._engine.allowed(allowed_special))


def _config_of(base: BaseTokenizer, engine: Engine, template: ChatTemplate) -> Config:
    ids = {f"{name}_token": getattr(base, f"{name}_id", None) for name in ("bos", "eos", "pad")}
    tokens: dict[str, Any] = {name: engine.id_to_token(id) for name, id in ids.items() if id is not None}
    tokens |= template.special_tokens
    named = {name: tokens.pop(name) for name in list(tokens) if hasattr(Config, name)}
    config = Config(**named, other_tokens=tokens, templates=template._set.sources)
    return replace(config, eos_tokens=(config.eos_token,) if config.eos_token else ())


def _rebuild(base: BaseTokenizer, template: ChatTemplate, config: Config, cache_bytes: int) -> Tokenizer:
    return Tokenizer(base, template, config=config, cache_bytes=cache_bytes)
