"""The way into forcing: from a prompt and what is asked of its reply to a structural tag."""

import json
from typing import Any

from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import TokenizedChat, state_of
from hfload.chat.profile import Profile
from hfload.chat.request import Fields, ReplySettings, Request, read_tool_choice, tool_name
from hfload.errors import ArgumentError, show
from hfload.grammar.controls import Controls
from hfload.grammar.reply import ReplyGrammar
from hfload.replies.start import start_of


class ReplyForcing:
    """One tokenizer's grammars. What they need of a template is learned when first needed."""

    def __init__(self, chats: ChatTokenizer) -> None:
        self._chats = chats

    def structural_tag(
        self, chat: TokenizedChat, tool_choice: Any, parallel_calls: bool | None, json_schema: Any
    ) -> Fields:
        """The grammar of the reply to `chat`. An option that is None is as in the chat's request."""
        if not isinstance(chat, TokenizedChat):
            raise ArgumentError(f"chat is {show(chat)}; pass what tokenize_messages or tokenize_request returned")
        request = state_of(chat).request
        if not request.is_prompt:
            raise ArgumentError(
                "the chat does not end where a reply begins; tokenize it with add_generation_prompt=True"
            )
        settings = _settings(request, tool_choice, parallel_calls, json_schema)
        start = start_of(self._chats, chat)
        grammar = start.profile.made(self._new_grammar)
        try:
            reply = grammar.reply(start, _callable_tools(request, settings), settings)
        except RecursionError:
            raise ArgumentError("a schema is nested too deeply for a grammar; flatten it") from None
        # Parts are shared within the grammar and between grammars, so the caller gets a copy.
        return {"type": "structural_tag", "format": json.loads(json.dumps(reply))}

    def _new_grammar(self, profile: Profile) -> ReplyGrammar:
        chats = self._chats
        format = profile.replies
        printed = {profile.added.ids[token] for token in format.control_tokens if token in profile.added.ids}
        controls = Controls(profile.added, chats.control_ids | printed, chats.stop_ids)
        return ReplyGrammar(format, controls, profile.where)


def _settings(request: Request, tool_choice: Any, parallel_calls: bool | None, json_schema: Any) -> ReplySettings:
    settings = request.reply
    if tool_choice is not None:
        settings = settings._replace(tool_choice=read_tool_choice(tool_choice, request.tools or []))
    if parallel_calls is not None:
        if not isinstance(parallel_calls, bool):
            raise ArgumentError(f"parallel_calls is {show(parallel_calls)}; pass True or False")
        settings = settings._replace(parallel_calls=parallel_calls)
    if json_schema is not None:
        settings = settings._replace(json_schema=_read_schema(json_schema))
    return settings


def _read_schema(schema: Any) -> Fields:
    """A copy as plain JSON data."""
    if not isinstance(schema, dict):
        raise ArgumentError(f"json_schema is {show(schema)}; pass a dict, such as a Pydantic model_json_schema()")
    if isinstance(schema.get("schema"), dict) or schema.get("type") in ("json_schema", "json_object"):
        raise ArgumentError("json_schema is a response_format or its wrapper; pass the schema inside it")
    try:
        copy: Fields = json.loads(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"json_schema is not JSON data ({error}); pass plain dicts, lists and values") from None
    return copy


def _callable_tools(request: Request, settings: ReplySettings) -> list[Fields]:
    mode, names = settings.tool_choice
    if mode == "none":
        return []
    return [tool for tool in request.tools or [] if names is None or tool_name(tool) in names]
