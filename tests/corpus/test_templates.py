"""Every real template, on more than the conformance checks ask of it. The oracle is the template itself."""

import gzip
import json
from types import SimpleNamespace

import pytest
from support import CORPUS, TOOLS, A, S, T, U, calling, trained

import hfload

NAMES = sorted(path.stem for path in CORPUS.glob("templates/*.jinja")) or ["none"]
FIRST = {"city": 'Saint "Q"\nLine two', "zip": "12345", "days": 3, "units": ["c", "f"]}
SECOND = {"city": "Oslo"}
# These write strings with no escaping, so a quote inside one makes the call ambiguous.
UNESCAPED = {"liquidai-lfm2.5-vl-450m", "vllm-tool-llama4_pythonic"}


@pytest.fixture(scope="module")
def recorded(corpus):
    return json.loads(gzip.decompress((corpus / "expected/templates.json.gz").read_bytes()))


@pytest.fixture(scope="module", params=NAMES)
def model(request, corpus, recorded, tmp_path_factory):
    from cases import write_stand_in

    folder, controls = tmp_path_factory.mktemp("model") / "m", recorded[request.param]["control_tokens"]
    write_stand_in(folder, (corpus / f"templates/{request.param}.jinja").read_text(encoding="utf-8"), controls)
    return SimpleNamespace(name=request.param, tok=hfload.load(folder), controls=controls)


def attempt(tok, messages, **options):
    try:
        return tok.tokenize_messages(messages, **options)
    except (hfload.TemplateError, hfload.LossError):
        return None


def test_real_template(model):
    """One test for each, because loading takes most of the time. A request that a template refuses is passed over."""
    check_tokens_know_their_messages(model.tok)
    check_hostile_tool_loop(model.tok, model.controls)
    check_short_and_repeated_texts(model.tok)
    for reply in (
        calling(SECOND if model.name in UNESCAPED else FIRST),
        calling(SECOND, {"city": "Rome", "days": 2}),
        calling({}),
    ):
        check_reply_is_read_back(model.tok, reply)
    check_reply_is_read_back(
        model.tok, calling(SECOND, content="Let me look.") | {"reasoning_content": "I need a tool."}
    )
    check_reply_is_read_back(model.tok, A("It is\nsunny.", reasoning_content="Think, then\nanswer."))
    check_rollout_with_tools(model.tok)


def check_tokens_know_their_messages(tok):
    messages = [S("Alpha"), U("Bravo"), A("Charlie"), U("Delta"), A("Echo"), U("Foxtrot")]
    if chat := attempt(tok, messages):
        for index, message in enumerate(messages):
            own = tok.decode([id for id, owner in zip(chat.ids, chat.message_indices, strict=True) if owner == index])
            assert [other["content"] in own for other in messages] == [other is message for other in messages]
        assert {owner for owner, on in zip(chat.message_indices, chat.loss_mask, strict=True) if on} == {2, 4}


def check_hostile_tool_loop(tok, controls):
    def loop(text):
        tools = json.loads(json.dumps(TOOLS).replace("The weather", json.dumps(f"About {text} it")[1:-1]))
        return attempt(
            tok, [U(f"Ask {text} it"), calling({"city": f"In {text} it"}), T(f"Got {text} it"), A("Done")], tools=tools
        )

    if benign := loop("x"):
        hostile = loop(" ".join(controls))
        assert [id for id in hostile.ids if id > 255] == [id for id in benign.ids if id > 255]
        assert "Got" not in "".join(trained(tok, hostile))


def check_short_and_repeated_texts(tok):
    if usual := attempt(tok, [U("Bravo"), A("Charlie"), U("Delta"), A("Echo")]):
        chat = tok.tokenize_messages([U("a"), A("a"), U("a"), A("a")])
        assert trained(tok, chat) == [text.replace("Charlie", "a").replace("Echo", "a") for text in trained(tok, usual)]


def completion(tok, reply, tools):
    """The prompt, and what the template has the model write after it."""
    prompt, whole = attempt(tok, [U("Bravo")], tools=tools), attempt(tok, [U("Bravo"), reply], tools=tools)
    if not prompt or not whole or whole.ids[: len(prompt.ids)] != prompt.ids:
        return None, None
    written = whole.ids[len(prompt.ids) :]
    return prompt, written[: max(at for at, on in enumerate(whole.loss_mask[len(prompt.ids) :]) if on) + 1]


def check_reply_is_read_back(tok, reply):
    prompt, ids = completion(tok, reply, TOOLS if "tool_calls" in reply else None)
    if prompt is None or ("tool_calls" in reply and "weather" not in tok.decode(ids)):
        return
    if "tool_calls" in reply and tok.stop_ids & set(ids[:-1]):  # Nemotron Nano 2 makes two turns of text and a call
        return
    text, response = tok.decode(ids, include_special=True), tok.parse_response(ids, prompt=prompt)
    message = response.message
    assert [call["function"] for call in message.get("tool_calls", [])] == [
        call["function"] for call in reply.get("tool_calls", [])
    ], text
    if response.problems == ("the reply ended before its reasoning did",):  # Nemotron Nano 2 opens a block for good
        return
    if "Let me look." not in text or "I need a tool." in text or "reasoning_content" not in message:
        assert message.get("reasoning_content") == (
            thought if (thought := reply.get("reasoning_content", "?")) in text else None
        ), text
        assert message["content"].strip() == (reply["content"] if reply["content"].split("\n")[0] in text else ""), text
    parser = tok.response_parser(prompt=prompt)
    deltas = [*map(parser.push, ids), parser.finish()]
    assert parser.response == response
    assert "".join(delta.content for delta in deltas) == message["content"]


def check_rollout_with_tools(tok):
    reply = calling(SECOND)
    prompt, ids = completion(tok, reply, TOOLS)
    whole = attempt(tok, [U("Bravo"), reply, T("Golf")], tools=TOOLS)
    if prompt and whole and whole.ids[: len(prompt.ids) + len(ids)] == prompt.ids + ids:
        longer = tok.extend(prompt, ids, [T("Golf")])
        assert longer.text == whole.text
        assert longer.ids == whole.ids
        assert sum(longer.loss_mask) == len(ids)
