"""Every real template, on more than the conformance checks ask of it. The oracle is the template itself.

A check passes, fails, or does not apply, as when the template refuses tools. A tokenizer that refused everything would
fail no check, so passed_checks.txt records which checks each template passes, and any change from it is a failure.
profiles.jsonl records in the same way what is learned from each, so that a change to learning shows all that it does.
"""

import gzip
import json
import zlib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import CORPUS, TOOLS, A, S, T, U, calling, trained

import hfload
from hfload.tokenizer import chats_of

NAMES = sorted(path.stem for path in CORPUS.glob("templates/*.jinja")) or ["none"]
RECORD = Path(__file__).with_name("passed_checks.txt")
PROFILES = Path(__file__).with_name("profiles.jsonl")
LONGEST_RECORDED_TEXT = 60
REWRITE = "pytest tests/corpus/test_templates.py --rewrite-record"
HEADING = f"# A template passes every check but those after its name. To rewrite this file:\n# {REWRITE}\n"

LAST_BYTE_ID = 255  # a stand-in vocabulary has the bytes, and then the template's control tokens
AWKWARD = {"city": 'Saint "Q"\nLine two', "zip": "12345", "days": 3, "units": ["c", "f"]}
SIMPLE = {"city": "Oslo"}
# These write strings with no escaping, so a quote inside one makes the call ambiguous.
UNESCAPED = {"liquidai-lfm2.5-vl-450m", "vllm-tool-llama4_pythonic"}


class DoesNotApply(Exception):
    """The template refuses the check's request, or does not write what the check is about."""


@pytest.fixture(scope="module")
def expected(corpus):
    return json.loads(gzip.decompress((corpus / "expected/templates.json.gz").read_bytes()))


@pytest.fixture(scope="module")
def record(request):
    """By template, the checks that do not apply to it. Only the templates that are run have their lines rewritten."""
    lines = [line.split() for line in RECORD.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    record = {name: checks for name, *checks in lines}
    yield record
    if request.config.getoption("--rewrite-record"):
        rows = [" ".join([name, *record[name]]) + "\n" for name in NAMES if name in record]
        RECORD.write_text(HEADING + "".join(rows), encoding="utf-8")


@pytest.fixture(scope="module")
def profiles(request):
    """By template, the parts of its profile. A line of the file has one part, and all the templates that share it."""
    profiles = {}
    for line in PROFILES.read_text(encoding="utf-8").splitlines():
        part, value, names = json.loads(line)
        for name in names.split():
            profiles.setdefault(name, {})[part] = value
    yield profiles
    if request.config.getoption("--rewrite-record"):
        sharing = {}
        for name in filter(profiles.__contains__, NAMES):
            for part, value in profiles[name].items():
                sharing.setdefault((part, json.dumps(value)), []).append(name)
        rows = [[part, json.loads(value), " ".join(names)] for (part, value), names in sharing.items()]
        lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in sorted(rows, key=lambda row: (row[0], row[2]))]
        PROFILES.write_text("".join(lines), encoding="utf-8")


def abridged(value):
    """Learned data without its empty fields, and with a checksum in place of a long text, such as instructions."""
    if isinstance(value, dict):
        return {key: abridged(item) for key, item in value.items() if item and (key != "kind" or "Body" in item)}
    if isinstance(value, list):
        return [abridged(item) for item in value]
    if isinstance(value, str) and len(value) > LONGEST_RECORDED_TEXT:
        return f"crc {zlib.crc32(value.encode()):x}"
    return value


@pytest.fixture(params=NAMES)
def model(request, corpus, expected, tmp_path):
    from cases import write_stand_in

    name = request.param
    controls = expected[name]["control_tokens"]
    write_stand_in(tmp_path / "m", (corpus / f"templates/{name}.jinja").read_text(encoding="utf-8"), controls)
    return SimpleNamespace(name=name, tok=hfload.load(tmp_path / "m"), controls=controls)


def test_real_template(model, record, profiles, request):
    """All checks are in one test, because loading takes most of the time."""
    not_passed = []
    reasons = []
    for name, check in checks_for(model).items():
        try:
            check(model.tok)
        except DoesNotApply as reason:
            not_passed.append(name)
            reasons.append(f"{name}: {reason}")
    profile = abridged(chats_of(model.tok).default_profile(has_tools=model.tok.capabilities.tools).as_json())
    if request.config.getoption("--rewrite-record"):
        record[model.name] = not_passed
        profiles[model.name] = profile
    assert not_passed == record.get(model.name), "\n".join([*reasons, f"If the change is meant, run: {REWRITE}"])
    assert profile == profiles.get(model.name), f"If the change is meant, run: {REWRITE}"


def checks_for(model):
    arguments = SIMPLE if model.name in UNESCAPED else AWKWARD
    replies = {
        "call": calling(arguments),
        "calls": calling(SIMPLE, {"city": "Rome", "days": 2}),
        "empty": calling({}),
        "mixed": calling(SIMPLE, content="Let me look.") | {"reasoning_content": "I need a tool."},
        "answer": A("It is\nsunny.", reasoning_content="Think, then\nanswer."),
    }
    return {
        "owners": check_tokens_know_their_messages,
        "hostile": partial(check_hostile_tool_loop, controls=model.controls),
        "short": check_short_and_repeated_texts,
        **{name: partial(check_reply_is_read_back, reply=reply) for name, reply in replies.items()},
        "rollout": check_rollout_with_tools,
    }


def attempt(tok, messages, **options):
    try:
        return tok.tokenize_messages(messages, **options)
    except (hfload.TemplateError, hfload.LossError) as error:
        raise DoesNotApply(error) from error


def check_tokens_know_their_messages(tok):
    messages = [S("Alpha"), U("Bravo"), A("Charlie"), U("Delta"), A("Echo"), U("Foxtrot")]
    chat = attempt(tok, messages)
    for index, message in enumerate(messages):
        own = tok.decode([id for id, owner in zip(chat.ids, chat.message_indices, strict=True) if owner == index])
        assert [other for other in messages if other["content"] in own] == [message]
    assert {owner for owner, on in zip(chat.message_indices, chat.loss_mask, strict=True) if on} == {2, 4}


def check_hostile_tool_loop(tok, controls):
    def tool_loop(text):
        tools = [TOOLS[0] | {"function": TOOLS[0]["function"] | {"description": f"About {text} it"}}]
        messages = [U(f"Ask {text} it"), calling({"city": f"In {text} it"}), T(f"Got {text} it"), A("Done")]
        return {"messages": messages, "tools": tools}

    benign = attempt(tok, **tool_loop("x"))
    hostile = tok.tokenize_messages(**tool_loop(" ".join(controls)))
    assert [id for id in hostile.ids if id > LAST_BYTE_ID] == [id for id in benign.ids if id > LAST_BYTE_ID]
    assert "Done" in "".join(trained(tok, hostile))
    assert "Got" not in "".join(trained(tok, hostile))


def check_short_and_repeated_texts(tok):
    usual = trained(tok, attempt(tok, [U("Bravo"), A("Charlie"), U("Delta"), A("Echo")]))
    assert "Echo" in usual[-1]
    chat = tok.tokenize_messages([U("a"), A("a"), U("a"), A("a")])
    assert trained(tok, chat) == [text.replace("Charlie", "a").replace("Echo", "a") for text in usual]


def completion(tok, reply, tools):
    """The prompt, and what the template has the model write after it."""
    prompt = attempt(tok, [U("Bravo")], tools=tools)
    whole = attempt(tok, [U("Bravo"), reply], tools=tools)
    start = len(prompt.ids)
    if whole.ids[:start] != prompt.ids:
        raise DoesNotApply("the chat does not begin with its prompt")
    last_trained = max(at for at, on in enumerate(whole.loss_mask) if on)
    assert last_trained >= start
    return prompt, whole.ids[start : last_trained + 1]


def functions(message):
    return [call["function"] for call in message.get("tool_calls", [])]


def check_reply_is_read_back(tok, reply):
    has_calls = "tool_calls" in reply
    prompt, ids = completion(tok, reply, TOOLS if has_calls else None)
    if has_calls and "weather" not in tok.decode(ids):
        raise DoesNotApply("the reply does not name the tool")
    if has_calls and tok.stop_ids & set(ids[:-1]):  # Nemotron Nano 2 makes two turns of text and a call
        raise DoesNotApply("the reply is more than one turn")

    text = tok.decode(ids, include_special=True)
    response = tok.parse_response(ids, prompt=prompt)
    message = response.message
    assert functions(message) == functions(reply), text
    if response.problems == ("the reply ended before its reasoning did",):  # Nemotron Nano 2 opens a block for good
        raise DoesNotApply(response.problems[0])

    # Where a template writes a call's text in the place of its reasoning, the two cannot be told apart.
    text_as_reasoning = "Let me look." in text and "I need a tool." not in text and "reasoning_content" in message
    if "I need a tool." in text and "Let me look." in message.get("reasoning_content", ""):  # it has no other place
        assert message["reasoning_content"].replace("\n\n", "\n") == "I need a tool.\nLet me look.", text
        assert message["content"] == "", text
    elif not text_as_reasoning:
        reasoning = reply.get("reasoning_content")
        printed_reasoning = reasoning if reasoning and reasoning in text else None
        printed_content = reply["content"] if reply["content"].split("\n")[0] in text else ""
        assert message.get("reasoning_content") == printed_reasoning, text
        assert message["content"].strip() == printed_content, text

    parser = tok.response_parser(prompt=prompt)
    deltas = [*map(parser.push, ids), parser.finish()]
    assert parser.response == response
    assert "".join(delta.content for delta in deltas) == message["content"]


def check_rollout_with_tools(tok):
    reply = calling(SIMPLE)
    prompt, ids = completion(tok, reply, TOOLS)
    whole = attempt(tok, [U("Bravo"), reply, T("Golf")], tools=TOOLS)
    if whole.ids[: len(prompt.ids) + len(ids)] != prompt.ids + ids:
        raise DoesNotApply("the template writes an earlier call differently")
    longer = tok.extend(prompt, ids, [T("Golf")])
    assert longer.text == whole.text
    assert longer.ids == whole.ids
    assert sum(longer.loss_mask) == len(ids)
