"""A loaded model, with the answers that several checks and comparisons share."""

from pathlib import Path
from typing import Any

from hfload.chat.encoding import TokenizedChat
from hfload.chat.profile import TurnFormat
from hfload.checking.results import quoted
from hfload.checking.rules import Rules
from hfload.checking.samples import ANSWERED, NOW, QUESTION, NamedRequest
from hfload.config import TemplateSource
from hfload.config.precedence import FAMILY
from hfload.errors import HfloadError
from hfload.families.vendors import VENDOR_FORMATS
from hfload.lazy import lazy
from hfload.tokenizer import Tokenizer, chats_of

_SCORERS = ("ForSequenceClassification", "RewardModel")  # how the names of such architectures end


class Model:
    """A tokenizer under examination."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.config = tokenizer.config
        self.chats = chats_of(tokenizer)
        self.engine = self.chats.engine
        self.vocabulary_file = Path(self.engine.file).name

    @property
    def is_gguf(self) -> bool:
        """Whether the vocabulary is a GGUF file, whatever its name. No other kind states the number of embeddings."""
        return self.config.origin("vocab_size") == self.vocabulary_file

    @property
    def has_family_format(self) -> bool:
        """Whether the chat format is hfload's own for a bare vocabulary, so that there is no file to mend."""
        kind, _, name = (self.template_file() or "").partition(" ")
        return kind == FAMILY and name not in VENDOR_FORMATS

    def template(self, *, has_tools: bool = False) -> TemplateSource | None:
        """The template that serves a request."""
        return self.config.templates.get(self.chats.templates.name_for(has_tools=has_tools))

    def template_file(self, *, has_tools: bool = False) -> str | None:
        source = self.template(has_tools=has_tools)
        return source.file if source else None

    def attempt(self, chat: NamedRequest, **options: Any) -> TokenizedChat | HfloadError:
        """A sample chat's tokens, with the clock stopped, or the error with which the model refuses it."""
        keywords: dict[str, Any] = {**chat.request, "now": NOW, "on_loss": "ignore", **options}
        try:
            return self.tokenizer.tokenize_messages(**keywords)
        except HfloadError as error:
            return error

    def accepted(self, chat: NamedRequest) -> TokenizedChat | None:
        """A sample chat's tokens, or None if the model refuses it."""
        outcome = self.attempt(chat)
        return outcome if isinstance(outcome, TokenizedChat) else None

    @lazy
    def prompt(self) -> TokenizedChat | None:
        """The prompt for one question. None if no template can give one, or the model never writes a reply."""
        if any(name.endswith(_SCORERS) for name in self.config.architectures or ()):
            return None
        return self.accepted(QUESTION)

    @lazy
    def answered(self) -> TokenizedChat | None:
        """That question with its answer, as it would be trained."""
        return self.accepted(ANSWERED) if self.prompt else None

    @lazy
    def turn_format(self) -> TurnFormat:
        """How the default template opens and closes turns. Only for a model that has a `prompt`."""
        return self.chats.default_profile().turns

    @lazy
    def listed_stops(self) -> frozenset[int]:
        """The stop ids that some file names. `Tokenizer.stop_ids` adds the template's, which other programs do not."""
        ids = [*map(self.engine.token_to_id, self.config.eos_tokens), *self.config.eos_token_ids]
        return frozenset(id for id in ids if id is not None)

    @lazy
    def rules(self) -> Rules:
        """How it turns text into tokens."""
        return Rules(self.engine)

    def named(self, id: int) -> str:
        """An id with its token, as in "'</s>' (2)"."""
        token = self.engine.id_to_token(id)
        return f"id {id}" if token is None else f"{quoted(token)} ({id})"
