"""A model's templates on its vocabulary. `ChatTokenizer.tokenize_request` shows a request's whole way."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from hfload.base.engine import Engine
from hfload.base.segment_cache import SegmentCache
from hfload.chat.encoding import EncodeOptions, Encoder, TokenizedChat, TokenizeOptions
from hfload.chat.profile import Profile
from hfload.chat.profile.samples import REPLY, USER, USER_AGAIN
from hfload.chat.rendering import Rendering, TemplateSet, adapt, check, render, run
from hfload.chat.request import Request, require_options
from hfload.chat.served import with_last_reasoning
from hfload.config import Config
from hfload.conventions import MEANT_AS_TOKEN, PLAIN_ROLE_MARKERS
from hfload.errors import TemplateError, TokenError
from hfload.lazy import lazy
from hfload.notes import Note

_ENCODE_OPTIONS = ("train_on", "add_eos", "max_length", "truncation")
_DEFAULT_OPTIONS = EncodeOptions()


class ChatTokenizer:
    """Owns the templates' profiles on this vocabulary, the `encoder`, and its segment `cache`."""

    def __init__(self, templates: TemplateSet, engine: Engine, config: Config, cache_bytes: int) -> None:
        self._templates_alone = templates
        self.engine = engine
        self.config = config
        self.cache = SegmentCache(engine, cache_bytes)
        self.encoder = Encoder(engine, config, self.cache)

    @lazy
    def templates(self) -> TemplateSet:
        eos = [text for text in self._declared_stops.values() if text]
        return self._templates_alone.on_vocabulary(self.engine.added, eos)

    def tokenize_request(self, read: Callable[[TemplateSet], Request], given: Mapping[str, Any]) -> TokenizedChat:
        """An API's body as ids. `read` reads it, for the layer above knows the APIs. `given` are `TokenizeOptions`."""
        options = self.read_options(given)
        request = read(self.templates)  # one checked form, whatever the API
        profile = self.profile_for(request)  # what is known of its template
        inputs = adapt(request, profile, traced=not request.is_prompt)  # in the forms that the template takes
        printout = run(inputs)  # the template's text
        rendering = with_last_reasoning(check(printout), self.profile_for)  # from which nothing is missing
        return self.encoder.tokenize(rendering, options)  # ids, in which the caller's text is never a control token

    def tokenize(self, request: Request, options: EncodeOptions) -> TokenizedChat:
        """The same way, for a request that has been read."""
        return self.encoder.tokenize(self.render(request), options)

    def tokenize_turns(self, messages: Iterable[Any], given: Mapping[str, Any]) -> list[TokenizedChat]:
        """As few samples as train every reply once. `given` are `TokenizeOptions`."""
        from hfload.chat.turn_samples import read_for_training, tokenize_turns  # a server starts without it

        given = reusable({"add_eos": True, **given})
        options = self.read_options(given)
        [request] = read_for_training(self.templates, [self.templates.read(messages, given)], given)
        return tokenize_turns(self.encoder, request, self.profile_for(request), options)

    def render(self, request: Request) -> Rendering:
        """A chat that is no prompt is traced at once, since its mask will need the spans."""
        rendering = render(request, self.profile_for(request), traced=not request.is_prompt)
        return with_last_reasoning(rendering, self.profile_for)

    def read_options(self, given: Mapping[str, Any]) -> EncodeOptions:
        """Check keywords that should be `TokenizeOptions`, and pick out those that do not shape the text."""
        if not given:
            return _DEFAULT_OPTIONS
        require_options(given, TokenizeOptions)
        allowed = self.engine.allowed(given.get("allowed_special", ()))
        return EncodeOptions(allowed, **{name: given[name] for name in _ENCODE_OPTIONS if name in given})

    # Profiles

    def profile_for(self, request: Request) -> Profile:
        """Raises `TokenError` if the template prints a named token that the vocabulary lacks."""
        return self.templates.profile_for(request).made(self._with_known_tokens)

    def default_profile(self, *, has_tools: bool = False) -> Profile:
        """That of requests which name no template, and have no variables or documents."""
        return self.templates.usual_profile(has_tools=has_tools).made(self._with_known_tokens)

    def _with_known_tokens(self, profile: Profile) -> Profile:
        """A bos_token that the vocabulary lacks would be spelled out at the start of every prompt."""
        for name, token in profile.printed_tokens.items():
            if self.engine.token_to_id(token) is None and len(self.engine.encode_text(token)) > 1:
                raise TokenError(
                    f"{profile.where} prints {name}, {token!r}, which is not in the vocabulary; "
                    f"load with special_tokens={{{name.removesuffix('_token')!r}: ...}}, or add it to "
                    "added_tokens_decoder"
                )
        return profile

    # What the model's templates say of its tokens

    @lazy
    def _declared_stops(self) -> dict[int, str | None]:
        """The EOS ids that the model's files name, the main one first, each with its token if it has one."""
        ids = [*map(self.engine.token_to_id, self.config.eos_tokens), *self.config.eos_token_ids]
        limit = max(self.engine.vocab_size, self.engine.model_vocab_size)
        return {id: self.engine.id_to_token(id) for id in ids if id is not None and id < limit}

    @lazy
    def stop_ids(self) -> frozenset[int]:
        """The files' EOS ids, and the tokens with which the templates end the assistant's turn."""
        return self._learned_ids(lambda profile: profile.turns.stop_tokens).union(self._declared_stops)

    @lazy
    def control_ids(self) -> frozenset[int]:
        """The special tokens, the stops, and the tokens that mark turns, calls, results and reasoning."""
        learned = self._learned_ids(lambda profile: profile.escapes.control_tokens)
        return learned | self.engine.added.special_ids | self.stop_ids

    def _learned_ids(self, tokens_of: Callable[[Profile], Iterable[str]]) -> frozenset[int]:
        """The ids of some tokens of the profiles for requests without and with tools."""
        tokens: list[str] = []
        for has_tools in (False, True):
            with suppress(TemplateError, TokenError):  # there is no template, or `notes` reports it
                tokens += tokens_of(self.default_profile(has_tools=has_tools))
        return frozenset(self.engine.added.ids[token] for token in tokens)

    def markers_not_tokens(self) -> list[str]:
        """The markers around a turn that are meant as one token each, and that the vocabulary lacks."""
        sample = self.default_profile().sampler().traced(USER, REPLY, USER_AGAIN, prompt=True)
        between_turns = "".join(sample.after(index) or "" for index in range(3))
        markers = dict.fromkeys(re.findall(MEANT_AS_TOKEN, between_turns))
        strays = [marker for marker in markers if not self._is_one_token(marker)]
        if any(marker in self.engine.added.ids for marker in PLAIN_ROLE_MARKERS):
            return strays
        return [marker for marker in strays if marker not in PLAIN_ROLE_MARKERS]

    def _is_one_token(self, text: str) -> bool:
        return self.engine.token_to_id(text) in self.engine.encode_text(text)

    def notes(self) -> list[Note]:
        """What is odd about the templates on this vocabulary."""
        notes = list(self.templates.notes)
        if not self.templates.sources:
            return notes
        try:
            strays = self.markers_not_tokens()
        except (TemplateError, TokenError) as error:
            return [*notes, Note("template_unusable", str(error))]
        if strays:
            text = (
                f"the template's markers {', '.join(strays)} are not tokens of the vocabulary: they are encoded as "
                "plain text and cannot be escaped, and the template may belong to another model"
            )
            notes.append(Note("markers_not_tokens", text))
        return notes


def reusable(given: Mapping[str, Any]) -> dict[str, Any]:
    """Options that can be read for each conversation: a generator of tools would serve only the first."""
    return {name: list(value) if isinstance(value, Iterator) else value for name, value in given.items()}
