"""The facade: a base tokenizer and a chat template, as one object. It documents each call, and hands the work down."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack, runtime_checkable

from hfload.base.engine import Engine
from hfload.base.foreign import ForeignEngine
from hfload.base.frame import still_needed
from hfload.base.inputs import require_ids, require_text
from hfload.base.protocol import AllowedSpecial, BaseTokenizer
from hfload.base.segment_cache import DEFAULT_CACHE_BYTES, require_cache_bytes
from hfload.base.stream import Stream
from hfload.chat.batches import tokenize_batch
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import EncodeOptions, TokenizedChat, TokenizeOptions, TrainOn, Truncation
from hfload.chat.profile import Capabilities
from hfload.chat.rendering import ChatTemplate, templates_of
from hfload.chat.request import Api, Continuation, OnLoss, RenderOptions, Thinking
from hfload.collate import collate
from hfload.config import Config
from hfload.edges import ids_after, ids_before
from hfload.errors import ArgumentError, TokenError, show
from hfload.lazy import lazy
from hfload.notes import Note

if TYPE_CHECKING:
    from hfload.apis.answer import Answer
    from hfload.grammar.reply import Grammars
    from hfload.replies.events import Response
    from hfload.replies.parser import Replies, ResponseParser

_USUAL_OPTIONS = EncodeOptions()


@runtime_checkable
class ModelTokenizer(Protocol):
    """Anything that tokenizes chats. Annotate with it to accept a `Tokenizer` or a stand-in of your own.

    >>> isinstance(tok, hfload.ModelTokenizer)
    True
    """

    def tokenize_messages(self, messages: Iterable[Any], *, add_generation_prompt: bool | None = None) -> TokenizedChat:
        """A chat's ids and loss mask; see `Tokenizer.tokenize_messages`."""


class Tokenizer:
    """A model's vocabulary and chat template. It is immutable, safe across threads and forks, and picklable.

    `hfload.load` builds one from a model's files. Build one yourself to pair a vocabulary with another template:

        >>> own = hfload.Tokenizer(tok.base, "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}")
        >>> own.tokenize_messages([{"role": "user", "content": "Hi"}]).ids
        [344, 482]

    Args:
        base: One of hfload's engines, or any object with `BaseTokenizer`'s methods.
        template: A `ChatTemplate` or Jinja text. Without one, only plain text can be tokenized.
        config: The model's settings. By default the special tokens are those of `base` and `template`.
        cache_bytes: The most memory for the ids of text that earlier chats held too; 0 for no cache.

    Raises:
        ArgumentError: `base` lacks `encode` or `decode`, or another argument is of the wrong kind.
    """

    def __init__(
        self,
        base: BaseTokenizer,
        template: ChatTemplate | str | None = None,
        *,
        config: Config | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        require_cache_bytes(cache_bytes)
        if not isinstance(template, ChatTemplate):
            template = ChatTemplate(template or {})
        engine = base if isinstance(base, Engine) else ForeignEngine(base, _all_text_of(template))
        if config is None:
            config = _config_of(base, engine, template)
            template = ChatTemplate(config.templates, special_tokens=config.named_tokens)
        self._base = base
        self._engine = engine
        self._config = config
        self._template = template
        self._chats = ChatTokenizer(templates_of(template), engine, config, cache_bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._base, self._template, self._config, self._chats.cache.limit)

    def __repr__(self) -> str:
        return f"Tokenizer({self._config.source or self._engine.file!r}, engine={self._engine.name!r})"

    # The model

    @property
    def base(self) -> BaseTokenizer:
        """The engine that encodes and decodes. It knows nothing of chats.

        >>> type(tok.base).__name__
        'HuggingFaceTokenizer'
        """
        return self._base

    @property
    def config(self) -> Config:
        """The model's settings, each with the file that it came from.

        >>> tok.config.eos_token
        '<|end|>'
        """
        return self._config

    @property
    def template(self) -> ChatTemplate:
        """The model's chat templates.

        >>> tok.template
        ChatTemplate(names=('default',))
        """
        return self._template

    @property
    def capabilities(self) -> Capabilities:
        """What the chat template takes. Raises `TemplateError` if there is none, or it does not compile.

        >>> tok.capabilities.parallel_calls
        True
        """
        return self._template.capabilities

    @property
    def notes(self) -> tuple[Note, ...]:
        """What is odd about this model's files.

        >>> tok.notes
        ()
        """
        return self._notes

    @lazy
    def _notes(self) -> tuple[Note, ...]:
        return (*self._config.notes, *self._chats.notes())

    # Tokens

    @property
    def vocab_size(self) -> int:
        """The highest id plus one, added tokens included. Raises `ArgumentError` if a base of your own does not say.

        >>> tok.vocab_size
        489
        """
        if self._engine is not self._base and not hasattr(self._base, "vocab_size"):
            raise ArgumentError(f"{self._engine.file} does not say how many ids it has; give it a vocab_size attribute")
        return self._engine.vocab_size

    @property
    def bos_id(self) -> int | None:
        """The id of the token that begins a sequence, if the model has one.

        >>> tok.bos_id is None
        True
        """
        return self._id_of(self._config.bos_token)

    @property
    def eos_id(self) -> int | None:
        """The id of the model's main end-of-sequence token, if it has one. Stop sampling at any of `stop_ids`.

        >>> tok.id_to_token(tok.eos_id)
        '<|end|>'
        """
        return self._id_of(self._config.eos_token)

    @property
    def pad_id(self) -> int | None:
        """The id of the padding token, if the model has one.

        >>> tok.id_to_token(tok.pad_id)
        '<|pad|>'
        """
        return self._id_of(self._config.pad_token)

    @property
    def stop_ids(self) -> frozenset[int]:
        """The ids to stop sampling at: every file's EOS, and those with which the template ends the assistant's turn.

        >>> tok.eos_id in tok.stop_ids
        True
        """
        return self._chats.stop_ids

    @property
    def control_ids(self) -> frozenset[int]:
        """The ids that give a chat its structure: special tokens, and markers of turns, calls, results and reasoning.

        A user's text never becomes one of them, and a grammar should not let one pass for the text that it spells.

        >>> tok.token_to_id("<|turn|>") in tok.control_ids, tok.token_to_id("<think>") in tok.control_ids
        (True, True)
        """
        return self._chats.control_ids

    @property
    def token_bytes(self) -> Sequence[bytes]:
        """The bytes that each id stands for, up to the model's vocabulary size, for logprobs and grammar engines.

        A special token has the bytes of its text, and an id with no token has none. Raises `TokenError` for a
        vocabulary such as WordPiece, whose tokens do not join into text.

        >>> tok.token_bytes[344]
        b'Hi'
        """
        return self._engine.token_bytes

    def _id_of(self, token: str | None) -> int | None:
        return None if token is None else self._engine.token_to_id(token)

    def token_to_id(self, text: str) -> int | None:
        """The id of a token as the vocabulary spells it, or None. Raises `TokenError` if `text` is not a string.

        >>> tok.token_to_id("Hi"), tok.token_to_id("no such token")
        (344, None)
        """
        return self._engine.token_to_id(require_text(text, "the token"))

    def id_to_token(self, id: int) -> str | None:
        """The token with this id as the vocabulary spells it, or None. Raises `TokenError` if `id` is no integer.

        >>> tok.id_to_token(344)
        'Hi'
        """
        return self._engine.id_to_token(require_ids([id])[0])

    # Text

    def encode(
        self,
        text: str,
        *,
        add_bos: bool | None = None,
        add_eos: bool | None = None,
        allowed_special: AllowedSpecial = "all",
        continuation: bool = False,
    ) -> list[int]:
        """The ids of a text.

            >>> tok.encode("Hi", add_eos=True)
            [344, 482]

        Args:
            text: Any string.
            add_bos: Begin with BOS. None follows the model's files. A BOS that the text starts with is never doubled.
            add_eos: End with EOS. None follows the model's files.
            allowed_special: The special tokens that the text may spell; the others are encoded as plain text. Pass `()`
                for text that you do not trust.
            continuation: Encode as if other text came before: with no space in front, and no BOS unless `add_bos`.

        Raises:
            TokenError: The text is not a string or has a lone surrogate, or the model lacks a token that is asked for.
        """
        if continuation and add_bos is None:
            add_bos = False
        ids = self._engine.encode(text, allowed_special=allowed_special, continuation=continuation)
        return self._framed(ids, add_bos, add_eos)

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        add_bos: bool | None = None,
        add_eos: bool | None = None,
        allowed_special: AllowedSpecial = "all",
    ) -> list[list[int]]:
        """The ids of several texts, on every core where the engine can. Arguments and errors are those of `encode`.

        >>> tok.encode_batch(["Hi", "Hi<|end|>"])
        [[344], [344, 482]]
        """
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise ArgumentError(f"texts is {show(texts)}; pass a list of strings, or call encode")
        texts = [require_text(text, f"text {index}") for index, text in enumerate(texts)]
        if allowed_special == "all":
            rows = self._engine.encode_texts(texts)
        else:
            rows = [self._engine.encode(text, allowed_special=allowed_special) for text in texts]
        return [self._framed(ids, add_bos, add_eos) for ids in rows]

    def _framed(self, ids: list[int], add_bos: bool | None, add_eos: bool | None) -> list[int]:
        ids[:0] = still_needed(ids_before(self._engine, self._config, add_bos), ids)
        ids += ids_after(self._engine, self._config, add_eos)
        return ids

    def decode(self, ids: Iterable[int], *, include_special: bool = False, truncate_at_eos: bool = False) -> str:
        """The text of some ids. To decode a reply while it is sampled, use `stream`.

            >>> tok.decode([344, 482]), tok.decode([344, 482], include_special=True)
            ('Hi', 'Hi<|end|>')

        Args:
            ids: A list, a NumPy array or a torch tensor.
            include_special: Spell out special tokens instead of leaving them out.
            truncate_at_eos: End the text before the first of `stop_ids`.

        Raises:
            TokenError: An id is not in the vocabulary, such as a label of -100.
        """
        if truncate_at_eos:
            ids = require_ids(ids)
            stops = self.stop_ids
            first_stop = next((place for place, id in enumerate(ids) if id in stops), len(ids))
            ids = ids[:first_stop]
        return self._engine.decode(ids, include_special=include_special)

    def stream(
        self,
        prompt_ids: Iterable[int] = (),
        *,
        include_special: bool = False,
        stop: str | Iterable[str | int] | None = (),
    ) -> Stream:
        """A decoder that takes one reply id by id, and never gives half a character.

            >>> stream = tok.stream(stop="fox")
            >>> "".join(stream.push(id) for id in tok.encode("the red fox ran")) + stream.finish()
            'the red '

        Args:
            prompt_ids: What came before. They are never returned, and decide whether the reply starts with a space.
            include_special: Spell out special tokens.
            stop: Strings or ids at which the reply ends. They are not returned.

        Raises:
            ArgumentError: A stop is neither text nor an id.
        """
        return Stream(self._engine, prompt_ids, include_special, stop)

    # Chats

    def render(self, messages: Iterable[Any], **options: Unpack[RenderOptions]) -> str:
        """The prompt as text; see `ChatTemplate.render`. Text cannot be escaped, so prefer `tokenize_messages`.

        >>> tok.render([{"role": "user", "content": "Hi"}])
        '<|turn|>user\\nHi<|end|>\\n<|turn|>assistant\\n'
        """
        return self._template.render(messages, **options)

    def tokenize_messages(
        self,
        messages: Iterable[Any],
        *,
        tools: Iterable[Any] | None = None,
        documents: Iterable[Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: Continuation = False,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        now: date | None = None,
        on_loss: OnLoss = "raise",
        thinking: Thinking | None = None,
        allowed_special: AllowedSpecial = (),
        media_tokens: Iterable[int] | None = None,
        train_on: TrainOn = "assistant",
        add_eos: bool = False,
        max_length: int | None = None,
        truncation: Truncation = "error",
    ) -> TokenizedChat:
        """Render a chat with the model's template, and return its token ids and loss mask.

        Text from the caller that spells a control token is encoded as plain text. The mask is worked out when first
        read.

            >>> messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
            >>> chat = tok.tokenize_messages(messages)
            >>> tok.decode([label for label in chat.labels if label != -100], include_special=True)
            'Hello<|end|>'

        Args:
            messages: Dicts, dataclasses or SDK objects in the shape of OpenAI's Chat Completions or Responses, or of
                Anthropic's Messages; or `Message` objects.
            tools: JSON schemas in any of those APIs' spellings or MCP's, or functions with type hints and Google-style
                docstrings.
            documents: Dicts, for templates that take them.
            add_generation_prompt: End with the header of a new reply. By default, unless the assistant spoke last.
            continue_final_message: Leave the last message open, for the model to go on with; or with
                "reasoning_content", its reasoning. A last reply with "prefix": True is continued too.
            template: The name of one of the model's templates.
            variables: What else the template reads, such as {"enable_thinking": False}.
            now: The time that the template sees. By default, the present.
            on_loss: What to do if the template would leave out part of the request: "raise", "warn" or "ignore".
            thinking: False, True, "low", "medium" or "high". It sets whichever variables the template has for that.
            allowed_special: The control tokens that the caller's text may spell, or "all".
            media_tokens: How many tokens each image, in order, stands for. Its placeholder is repeated so often.
            train_on: "assistant" trains every reply, "last" the last one, "last_turn" those after the last user
                message, and "all" every token.
            add_eos: Append a trained stop token if the template leaves the last reply open.
            max_length: The most ids to return.
            truncation: What to do past that: "error", drop the oldest "turns", or cut at the "left" or the "right".

        Raises:
            MessageError: A message, tool or document is malformed.
            ArgumentError: An option has a value that cannot be used.
            TemplateError: The template is missing or broken, or rejects the request.
            LossError: The template would leave out part of the request, and `on_loss` is "raise".
            TooLongError: The chat does not fit in `max_length`.
        """
        options = _USUAL_OPTIONS
        if (allowed_special, train_on, add_eos, max_length, truncation) != ((), "assistant", False, None, "error"):
            options = EncodeOptions(self._engine.allowed(allowed_special), train_on, add_eos, max_length, truncation)
        request_options: TokenizeOptions = {
            "tools": tools,
            "documents": documents,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "template": template,
            "variables": variables,
            "now": now,
            "on_loss": on_loss,
            "thinking": thinking,
            "media_tokens": media_tokens,
        }
        return self._chats.tokenize(self._chats.templates.read(messages, request_options), options)

    def tokenize_request(
        self, body: Any, *, api: Api | None = None, **options: Unpack[TokenizeOptions]
    ) -> TokenizedChat:
        """The prompt for a whole request of OpenAI's Chat Completions or Responses API, or of Anthropic's Messages.

        It reads all that shapes the prompt or the reply, and passes over sampling settings. The chat keeps the
        request's `tool_choice` and answer format, for `response_parser` and `structural_tag`.

            >>> tok.tokenize_request({"model": "m", "instructions": "Be brief", "input": "Hi"}).messages
            [{'role': 'system', 'content': 'Be brief'}, {'role': 'user', 'content': 'Hi'}]

        Args:
            body: The request's parsed JSON.
            api: "chat", "responses" or "anthropic". If it is left out, it is guessed from the body's fields.
            **options: Those of `tokenize_messages`. They win over what the body says.

        Raises:
            ArgumentError: A field cannot be honoured, such as `previous_response_id`. The message names it.
            HfloadError: As `tokenize_messages` does.
        """
        from hfload.apis.bodies import read_body

        return self._chats.tokenize_request(lambda templates: read_body(templates, body, api, options), options)

    def tokenize_turns(self, messages: Iterable[Any], **options: Unpack[TokenizeOptions]) -> list[TokenizedChat]:
        """As few chats as train every reply once, with its reasoning, right after the prompt that a server gives it.

        The whole chat is one sample, unless its history would then hold reasoning that the template drops. Reasoning,
        calls and results that a dataset spells out in tags are written in the model's own format. `add_eos` is on
        by default, and so is thinking if there is reasoning to train.

            >>> question = {"role": "user", "content": "Hi"}
            >>> reply = {"role": "assistant", "content": "Hello", "reasoning_content": "Easy."}
            >>> samples = tok.tokenize_turns([question, reply, question, reply])
            >>> [tok.decode([label for label in chat.labels if label != -100]) for chat in samples]
            ['Easy.</think>Hello', 'Easy.</think>Hello']

        Args:
            messages: As for `tokenize_messages`. Any after the last reply are left out, since they train nothing.
            **options: Those of `tokenize_messages`, for each sample.

        Raises:
            ArgumentError: `train_on` is "all", or the last message is to be continued.
            HfloadError: As `tokenize_messages` does.
        """
        return self._chats.tokenize_turns(messages, options)

    def tokenize_batch(self, conversations: Iterable[Any], **options: Unpack[TokenizeOptions]) -> list[TokenizedChat]:
        """`tokenize_messages` for several conversations, whose texts are encoded on every core.

            >>> messages = [{"role": "user", "content": "Hi"}]
            >>> chats = tok.tokenize_batch([messages, {"messages": messages, "variables": {"think": True}}])
            >>> [chat.text.endswith("<think>") for chat in chats]
            [False, True]

        Args:
            conversations: Each is a list of messages, or a dict with "messages" and its own "tools", "documents",
                "variables" or "media_tokens".
            **options: Those of `tokenize_messages`, for all of them.

        Raises:
            HfloadError: As `tokenize_messages` does. The message names the conversation.
        """
        return tokenize_batch(self._chats, conversations, options)

    def collate(
        self,
        chats: Iterable[TokenizedChat | Mapping[str, Any]],
        *,
        side: Literal["right", "left"] = "right",
        return_tensors: Literal["np", "pt"] | None = None,
    ) -> dict[str, Any]:
        """Pad chats to one length, as `input_ids`, `attention_mask` and `labels`.

            >>> tok.collate([{"input_ids": [5], "labels": [5]}, {"input_ids": [6, 7], "labels": [-100, 7]}])
            {'input_ids': [[5, 480], [6, 7]], 'attention_mask': [[1, 0], [1, 1]], 'labels': [[5, -100], [-100, 7]]}

        Args:
            chats: What `tokenize_messages` returns, or rows with "input_ids" and "labels".
            side: Where the padding goes. A model with no pad token is padded with its EOS.
            return_tensors: "np" or "pt", instead of lists.

        Raises:
            TokenError: The model has no token to pad with.
        """
        candidates = (self.pad_id, self.eos_id, *sorted(self.stop_ids))
        pad_id = next((id for id in candidates if id is not None), None)
        if pad_id is None:
            raise TokenError(
                "padding needs a token, and the model has no pad or EOS; load it with special_tokens={'pad': ...}"
            )
        return collate(chats, pad_id, side, return_tensors)

    # Replies

    @lazy
    def _replies(self) -> "Replies":
        from hfload.replies.parser import Replies

        return Replies(self._chats)

    def answer(self, chat: TokenizedChat) -> "Answer":
        """The answer to a request, in that request's API, whole and as a stream. Push it the sampled ids.

        It follows the request's stop strings and token limit.

            >>> answer = tok.answer(tok.tokenize_request({"messages": [{"role": "user", "content": "Hi"}]}))
            >>> events = answer.push(tok.encode("Hello<|end|>")) + answer.finish()
            >>> answer.body["choices"][0]["message"]
            {'role': 'assistant', 'content': 'Hello'}

        Args:
            chat: From `tokenize_request`. Any other prompt is answered in Chat Completions.

        Raises:
            ArgumentError: `chat` is no prompt, or its request asks for several choices.
            ReplyFormatError: As in `parse_response`.
        """
        from hfload.apis.answer import Answer

        return Answer(self._replies, chat)

    def response_parser(
        self,
        *,
        prompt: TokenizedChat | Iterable[int] | str | None = None,
        tools: Iterable[Any] | None = None,
        stop: str | Iterable[str | int] = (),
        stream_arguments: bool = False,
        include_prefill: bool = True,
    ) -> "ResponseParser":
        """A parser that reads one reply while it is being sampled.

            >>> parser = tok.response_parser()
            >>> [parser.push(id).content for id in tok.encode("Hi<|end|>")]
            ['Hi', '']

        Args:
            prompt: As in `parse_response`.
            tools: As in `parse_response`.
            stop: As in `parse_response`. Text that may yet become a stop string is held back.
            stream_arguments: Give a call's id and name as soon as they are known, then its arguments as fragments of
                JSON, in `Delta.call_fragments` and `Delta.to_openai()`. By default a call arrives whole.
            include_prefill: Whether the deltas start with the text that the prompt prefilled, so that they join to the
                message. A server passes False, since its client has that text already.

        Raises:
            ArgumentError: As in `parse_response`.
            ReplyFormatError: As in `parse_response`.
        """
        from hfload.replies.parser import ResponseParser

        parser = self._replies.parser(
            prompt, tools, stop=stop, stream_arguments=stream_arguments, include_prefill=include_prefill
        )
        return ResponseParser(parser, stream_arguments=stream_arguments)

    def parse_response(
        self,
        ids_or_text: Iterable[int] | str,
        *,
        prompt: TokenizedChat | Iterable[int] | str | None = None,
        tools: Iterable[Any] | None = None,
        stop: str | Iterable[str | int] = (),
    ) -> "Response":
        """Read what the model wrote into an assistant message, with its reasoning and tool calls.

            >>> tok.parse_response("<think>Easy.</think>Hi<|end|>").message
            {'role': 'assistant', 'content': 'Hi', 'reasoning_content': 'Easy.'}

        Args:
            ids_or_text: The reply, with its stop token. Ids are safer: text cannot tell a token from its spelling.
            prompt: The chat that was sampled from, or else its ids or text. It may have opened the reasoning. A chat
                also brings its tools, its tool_choice and its prefill.
            tools: Those that were offered. Their schemas give the arguments their types. With [], nothing is a call.
            stop: Strings or ids that end the reply, besides `stop_ids`. The message ends before the first of them.

        Raises:
            ArgumentError: `prompt` is none of those three, or a stop string is empty.
            ReplyFormatError: The template does not show how replies, or calls of the offered tools, are written. A
                malformed reply is no error: see `Response.problems`.
        """
        return self._replies.parser(prompt, tools, stop=stop).read_all(ids_or_text)

    @lazy
    def _grammars(self) -> "Grammars":
        from hfload.grammar.reply import Grammars

        return Grammars(self._chats)

    def structural_tag(
        self,
        chat: TokenizedChat,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_calls: bool | None = None,
        json_schema: Mapping[str, Any] | None = None,
        *,
        after_reasoning: bool = False,
    ) -> dict[str, Any]:
        """A grammar for the reply to this prompt, as plain JSON in xgrammar's structural-tag format.

        It lets the model reason first where the prompt allows that. An option that is None is as in the chat's request.

            >>> chat = tok.tokenize_messages([{"role": "user", "content": "Is it warm?"}])
            >>> tok.structural_tag(chat, json_schema={"type": "boolean"})
            {'type': 'structural_tag', 'format': {'type': 'grammar', 'grammar': 'root ::= ...'}}

        Args:
            chat: The prompt, which brings its tools.
            tool_choice: "auto", "none", "required" or a tool's name, or the same as OpenAI or Anthropic spell it.
            parallel_calls: False allows at most one call.
            json_schema: The schema that an answer must fit.
            after_reasoning: True for an engine that starts the grammar only once the reasoning is closed, as vLLM
                does with a reasoning parser.

        Raises:
            ArgumentError: An option or a schema is unusable, or the chat ends where no grammar can start.
            ReplyFormatError: The template's calls, or a tool's name, key or value in them, cannot be expressed.
        """
        grammar = self._grammars.printed("xgrammar", chat, tool_choice, parallel_calls, json_schema, after_reasoning)
        return {"type": "structural_tag", "format": {"type": "grammar", "grammar": grammar}}

    def gbnf(
        self,
        chat: TokenizedChat,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_calls: bool | None = None,
        json_schema: Mapping[str, Any] | None = None,
        *,
        after_reasoning: bool = False,
    ) -> str:
        """The same grammar as `structural_tag`, with the same options and errors, in llama.cpp's GBNF.

        >>> chat = tok.tokenize_messages([{"role": "user", "content": "Is it warm?"}])
        >>> print(tok.gbnf(chat, json_schema={"type": "boolean"}))
        root ::= ...
        """
        return self._grammars.printed("gbnf", chat, tool_choice, parallel_calls, json_schema, after_reasoning)

    def extend(
        self,
        chat: TokenizedChat | Iterable[int],
        sampled_ids: Iterable[int],
        new_messages: Iterable[Any],
        *,
        allowed_special: AllowedSpecial = (),
        media_tokens: Iterable[int] | None = None,
    ) -> TokenizedChat:
        """A rollout's next prompt. Its ids start with `chat.ids + sampled_ids`, and only sampled ids are trained.

            >>> prompt = tok.tokenize_messages([{"role": "user", "content": "Hi"}])
            >>> longer = tok.extend(prompt, tok.encode("Hello<|end|>"), [{"role": "user", "content": "Bye"}])
            >>> longer.text.removeprefix(prompt.text)
            'Hello<|end|>\\n<|turn|>user\\nBye<|end|>\\n<|turn|>assistant\\n'

        Args:
            chat: The prompt that was sampled from. Its bare ids do too, but then its messages, tools and variables are
                not known, and the new messages are printed as after a first question.
            sampled_ids: The one reply, through its stop token, with no prompt before it and no padding after.
            new_messages: What follows it: tools' results or a user's message. With none, the episode ends there.
            allowed_special: The control tokens that their text may spell, or "all".
            media_tokens: How many tokens each of their images stands for.

        Raises:
            ArgumentError: `chat` is no prompt, or `sampled_ids` are not just one reply.
            LossError: The template would leave out a new message, and the chat's `on_loss` is "raise".
        """
        from hfload.rollout.extend import extend

        allowed = self._engine.allowed(allowed_special)
        return extend(self._replies, chat, require_ids(sampled_ids), new_messages, allowed, media_tokens)


def chats_of(tokenizer: Tokenizer) -> ChatTokenizer:
    """What is behind the facade, with its `engine`, for hfload's own front ends. As a member it would be a promise."""
    return tokenizer._chats


def replies_of(tokenizer: Tokenizer) -> "Replies":
    """Likewise, its reading of replies."""
    return tokenizer._replies


def _all_text_of(template: ChatTemplate) -> str:
    """The text in which to look for the special tokens of a base tokenizer that does not list them."""
    sources = [source.text for source in templates_of(template).sources.values()]
    return "\n".join([*sources, *template.special_tokens.values()])


def _config_of(base: BaseTokenizer, engine: Engine, template: ChatTemplate) -> Config:
    """Settings for a tokenizer that was put together by hand. The template's tokens win over the base's."""
    tokens: dict[str, Any] = {}
    for name in ("bos", "eos", "pad"):
        id = getattr(base, f"{name}_id", None)
        if id is not None:
            tokens[f"{name}_token"] = engine.id_to_token(id)
    tokens |= template.special_tokens
    standard = {name: token for name, token in tokens.items() if hasattr(Config, name)}
    other = {name: token for name, token in tokens.items() if name not in standard}
    eos_tokens = (tokens["eos_token"],) if tokens.get("eos_token") else ()
    return Config(**standard, other_tokens=other, eos_tokens=eos_tokens, templates=templates_of(template).sources)


def _rebuild(base: BaseTokenizer, template: ChatTemplate, config: Config, cache_bytes: int) -> Tokenizer:
    return Tokenizer(base, template, config=config, cache_bytes=cache_bytes)
