"""`AutoTokenizer` as a subclass of transformers' base, for code that checks `isinstance`, as TRL's trainers do.

This is the only module that imports transformers, and no other imports it. It works with transformers 5 and 4.57.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, NoReturn

from hfload.base.inputs import require_ids
from hfload.base.pipeline import flags_of
from hfload.compat import auto, trl
from hfload.compat.arguments import CallOptions, Row, take
from hfload.compat.texts import EncodedText
from hfload.errors import ArgumentError, warn
from hfload.tokenizer import Tokenizer

try:
    import transformers
except ModuleNotFoundError as error:
    if error.name != "transformers":
        raise
    raise ModuleNotFoundError(
        "hfload.transformers needs transformers; run `pip install transformers`, or use hfload.AutoTokenizer, which "
        "does not",
        name=error.name,
    ) from None

__all__ = ["AutoTokenizer"]

_IS_VERSION_4 = transformers.__version__.startswith("4.")
_PLACE_OF_RETURN_DICT = 11  # among the arguments of `apply_chat_template` that follow the conversation


class AutoTokenizer(auto.AutoTokenizer, transformers.PreTrainedTokenizerBase):  # type: ignore[misc]
    """`hfload.AutoTokenizer`, which is also a `transformers.PreTrainedTokenizerBase`. hfload does all the tokenizing.

    It returns transformers' own `BatchEncoding` and `AddedToken`. What it inherits either works or raises an
    `ArgumentError` that says what to do instead.

        >>> tokenizer = AutoTokenizer.from_pretrained("fixtures/tokenizer-json")
        >>> isinstance(tokenizer, transformers.PreTrainedTokenizerBase), tokenizer.encode("Hi")
        (True, [344])

    Args:
        tokenizer: What `hfload.load` returns. `from_pretrained` loads one for you.

    Attributes:
        init_kwargs: The keys of tokenizer_config.json that hfload has no use for. They are saved again.
        verbose, deprecation_warnings, init_inputs: What transformers' own code expects to find.
    """

    _batch_type = transformers.BatchEncoding
    if _IS_VERSION_4:
        _numbered_last = ()
        _class_must_be_declared = False
    verbose = False
    init_inputs = ()

    def __init__(self, tokenizer: Tokenizer) -> None:
        auto.AutoTokenizer.__init__(self, tokenizer)
        self.deprecation_warnings: dict[str, bool] = {}

    def __repr__(self) -> str:
        return f"hfload.transformers.AutoTokenizer({self.name_or_path!r})"

    def __setattr__(self, name: str, value: Any) -> None:
        """As `hfload.AutoTokenizer`'s. A template tells TRL that it has masks, whether or not it marks them."""
        if name == "chat_template":
            value = trl.each_as(trl.MaskedTemplate, value)
        auto.AutoTokenizer.__setattr__(self, name, value)

    # Where libraries that are built on transformers expect something else than `hfload.AutoTokenizer` gives

    @property
    def added_tokens_decoder(self) -> dict[int, Any]:
        """The added tokens by id, as transformers' `AddedToken`s."""
        tokens = sorted(self._engine.added.by_id.items())
        return {id: transformers.AddedToken(token.content, **flags_of(token)) for id, token in tokens}

    def apply_chat_template(self, conversation: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `hfload.AutoTokenizer`'s. On transformers 4 it returns bare ids by default, as that version does."""
        if not args and (answer := self._answer_to_trl(conversation, dict(kwargs))) is not None:
            return answer
        if _IS_VERSION_4 and len(args) <= _PLACE_OF_RETURN_DICT:
            kwargs.setdefault("return_dict", False)
        return auto.AutoTokenizer.apply_chat_template(self, conversation, *args, **kwargs)

    def _answer_to_trl(self, conversation: Any, given: dict[str, Any]) -> str | list[int] | None:
        """What TRL needs to know, if this is one of the stand-in chats with which it prepares to use tools."""
        how = take(given, ("tools", "chat_template", "tokenize", "return_dict", "add_generation_prompt"))
        if how.get("tools") is not None or how.get("chat_template") is not None:
            return None
        if how == {"tokenize": False} and trl.asks_about_support(conversation):
            if not trl.can_follow_calls(self._current()):
                return None
            if self.response_template is None:
                self.response_template = {}  # or TRL would look the template up on its list
            return trl.answer_about_support(self._current(), conversation)
        wants_ids = how.get("tokenize") and how.get("return_dict") is False
        if wants_ids and trl.is_a_stand_in_round(conversation) and trl.can_follow_calls(self._current()):
            return trl.ids_of_a_round(self._current(), conversation, given, sanitize=self.sanitize_control_tokens)
        return None

    def parse_response(self, response: Any, schema: Any = None, *, prefix: Any = None, tools: Any = None) -> Any:
        """Read a reply, or each of a batch, into a message. Without a `response_template`, hfload's parser does it.

            >>> AutoTokenizer(tok).parse_response("<think>Easy.</think>Hi<|end|>")
            {'role': 'assistant', 'content': 'Hi', 'reasoning_content': 'Easy.'}

        Args:
            response: Ids or text, or a batch of either.
            schema: A response template, for transformers' parser.
            prefix: The prompt, or one for each reply. It may have opened the reasoning.
            tools: Those that were offered. Their schemas give the arguments their types.
        """
        if schema is not None or self.response_template or getattr(self, "response_schema", None):
            given = {name: value for name, value in {"prefix": prefix, "tools": tools}.items() if value is not None}
            return super().parse_response(response, schema, **given)
        response, prefix = (value.tolist() if hasattr(value, "tolist") else value for value in (response, prefix))
        if not _is_a_batch(response):
            reply = response if isinstance(response, str) else self._decodable(response)
            return self._current().parse_response(reply, prompt=prefix or None, tools=tools).message
        prefixes = prefix if _is_a_batch(prefix) else [prefix] * len(response)
        if len(prefixes) != len(response):
            raise ArgumentError(
                f"there are {len(response)} replies and {len(prefixes)} prefixes; pass one, or one each"
            )
        return [
            self.parse_response(reply, prefix=own, tools=tools) for reply, own in zip(response, prefixes, strict=True)
        ]

    def save_chat_templates(self, *args: Any, **kwargs: Any) -> Any:
        """As transformers' own. It writes the plain templates, since only hfload works masks out."""
        plain = copy(self)
        auto.AutoTokenizer.__setattr__(plain, "chat_template", trl.each_as(str, self.chat_template))
        return transformers.PreTrainedTokenizerBase.save_chat_templates(plain, *args, **kwargs)

    def _decodable(self, ids: Iterable[int]) -> Iterable[int]:
        """Embeddings that were resized to a round number have rows with no token. Sampling one must not end a run."""
        ids = require_ids(ids)
        limit = max(len(self), self._engine.model_vocab_size)
        if max(ids, default=0) < limit:
            return ids
        warn(f"ids above {limit - 1} have no token and are left out of the text; check that they come from this model")
        return [id for id in ids if id < limit]

    # The state that inherited methods read

    @property
    def init_kwargs(self) -> dict[str, Any]:
        """The keys of tokenizer_config.json that hfload has no use for. They are saved again."""
        return self._other_settings

    @property
    def SPECIAL_TOKENS_ATTRIBUTES(self) -> list[str]:
        """The names of the named tokens, the model's own among them."""
        return list(self._tokens)

    def _set_processor_class(self, processor_class: str) -> None:
        """A processor calls this before it saves its tokenizer."""
        self._other_settings = self._other_settings | {"processor_class": processor_class}

    # transformers 4's methods, which would be wrong as inherited

    @property
    def special_tokens_map_extended(self) -> dict[str, Any]:
        """`special_tokens_map`, with each token's matching rules."""
        return {name: self._with_rules(token) for name, token in self.special_tokens_map.items()}

    @property
    def all_special_tokens_extended(self) -> list[Any]:
        """`all_special_tokens`, with each token's matching rules."""
        return [self._with_rules(token) for token in self.all_special_tokens]

    def _with_rules(self, text: str) -> Any:
        token = self._engine.added.by_text.get(text)
        return transformers.AddedToken(text, **flags_of(token)) if token else text

    def encode_plus(self, text: str, text_pair: str | None = None, **kwargs: Any) -> Any:
        """The same as calling the tokenizer with one text or pair."""
        return self(text, text_pair, **kwargs)

    def batch_encode_plus(self, batch_text_or_text_pairs: Sequence[Any], **kwargs: Any) -> Any:
        """The same as calling the tokenizer with a list of texts or pairs."""
        return self(batch_text_or_text_pairs, **kwargs)

    def build_inputs_with_special_tokens(self, token_ids_0: Sequence[int], token_ids_1: Any = None) -> Any:
        """The ids of a text or a pair, with the model's tokens, such as BOS, around them."""
        return self._framed(token_ids_0, token_ids_1)["input_ids"]

    def create_token_type_ids_from_sequences(self, token_ids_0: Sequence[int], token_ids_1: Any = None) -> Any:
        """The `token_type_ids` that go with `build_inputs_with_special_tokens`."""
        return self._framed(token_ids_0, token_ids_1)["token_type_ids"]

    def _framed(self, first: Sequence[int], second: Sequence[int] | None) -> Row:
        encoder = self._encoder(CallOptions(return_token_type_ids=True))
        return encoder.row(
            EncodedText("", require_ids(first)), EncodedText("", require_ids(second)) if second else None
        )

    def prepare_for_model(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported, and gone from transformers 5."""
        raise _unsupported("prepare_for_model", "call the tokenizer with the texts")

    # What hfload does not do

    def push_to_hub(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported. `Trainer.push_to_hub` does not need it."""
        raise _unsupported("push_to_hub", "call save_pretrained, and then huggingface_hub.upload_folder")

    def save_vocabulary(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        raise _unsupported("save_vocabulary", "call save_pretrained, which writes the vocabulary as tokenizer.json")

    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        raise _unsupported("register_for_auto_class", "leave it out: what save_pretrained writes needs no code to load")


def _is_a_batch(value: Any) -> bool:
    """Of texts or of lists of ids, and not one text or one list of ids."""
    return isinstance(value, list | tuple) and bool(value) and not isinstance(value[0], int)


def _unsupported(method: str, remedy: str) -> ArgumentError:
    return ArgumentError(f"hfload.transformers.AutoTokenizer does not support {method}; {remedy}")
