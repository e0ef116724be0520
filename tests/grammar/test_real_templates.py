"""Grammars for every real way to write a reply: the corpus's templates, the vendors' formats and prompted tools."""

import gzip
import json
import re
from contextlib import suppress
from itertools import zip_longest

import pytest
from families.conftest import VENDOR_TOKENS
from grammar.engines import Xgrammar
from grammar.templates import functions, has_two_readings, having, tool
from support import CHATML, FIXTURES, A, U, call

import hfload

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("xgrammar")]

LEAST_FORMATS = 50  # so that refusing them all does not pass
TRIP = {"title": "A <b> é", "days": 3, "is_paid": True, "stops": [{"place": "Oslo", "nights": None}]}
ONE = [call(TRIP, name="plan")]
REPLIES = [
    A("Hi"),
    A("Hi [you] {there} <b>, f <| x.\n- 1", reasoning_content="Is a < b?\nHm"),
    A("", tool_calls=ONE),
    A("", tool_calls=[*ONE, call({}, "abcdefghj", "ping")]),
    A("Hi", tool_calls=ONE),
    A("", tool_calls=ONE, reasoning_content="Hm"),
    A("Hi", tool_calls=ONE, reasoning_content="Hm"),
]
REASONED = [reply for reply in REPLIES if "reasoning_content" in reply]
CLOSED = re.compile(r"Hm\s*(<\|close\|>think<\|sep\|>|(?!<\|close)<[^<>]+>|\[/\w+\])")
ASKED = ["required", "auto", "json"]
TEXT = {"type": "string"}
TEXTS = [
    *(
        "a",
        "b",
        "c",
        "d",
        "",
        " a ",
        "one\ntwo",
        "\tx\n",
        "<p>x</p>",
        "f <| x",
        "</think>",
        "<tool_call>",
        "a<",
        "C:\\new\\",
        "東🙂",
    ),
    *(
        "print('a', b)",
        'say "hi", x=1',
        "f(x)]",
        "[1]",
        "it\\'s",
        "a &amp; b",
        "<parameter=a>",
        "\x1b[0m",
        "see </parameter> there",
        "<a>\n  <parameter>\n  1\n  </parameter>\n</a>",
        "g('a'), 'b', c",
    ),
]
VALUES = {
    "text": (TEXT, TEXTS[::2]),
    "more": (TEXT, TEXTS[1::2]),
    "short": (TEXT | {"minLength": 1, "maxLength": 200}, ["one\ntwo", "<p>x</p>", "x"]),
    "address": (TEXT | {"pattern": "^https?://"}, ["https://a.example/?q=1&r=<2>"]),
    "word": (TEXT | {"pattern": r"^(?!-)\p{L}+$"}, ["Tromsø"]),
    "unit": ({"enum": ["c", "a < b", 'it\'s "so"', 1]}, ["c", "a < b", 'it\'s "so"', 1]),
    "size": ({"type": "integer", "minimum": 0, "maximum": 2**64 - 1}, [2**64 - 1]),
    "degrees": ({"type": "number", "minimum": -90, "maximum": 90}, [59.9138688, -1e-07]),
    "names": (
        {"type": "array", "items": TEXT},
        [[], ["a"], ["b", "c"], [text for text in TEXTS if "parameter=" not in text]],
    ),
    "free": ({}, [None, False, {"a b": [1.5, {}], "2": "x"}]),
}


@pytest.fixture(scope="module")
def tools(trip):
    return [tool("plan", trip.model_json_schema()), tool("ping", having())]


@pytest.fixture(scope="module")
def formats(corpus, tools, tmp_path_factory, vendor_folder, tiny_tekken):
    """By name, one tokenizer for each way in which the replies are written, if its calls can be read."""
    from cases import write_stand_in

    folder = tmp_path_factory.mktemp("templates")
    models = {name: vendor_folder(name) for name in VENDOR_TOKENS}
    models |= {f"mistral {version}": tiny_tekken(version) for version in ("v3", "v7", "v11", "v13", "v15")}
    seen = set()
    for place in (corpus / "newest", corpus):
        for name, expected in json.loads(gzip.decompress((place / "expected/templates.json.gz").read_bytes())).items():
            # Most of the time goes into learning templates, and many differ only in what precedes the reply.
            endings = tuple((expected["texts"][chat] or "").split("USER")[-1] for chat in ("call", "reasoning"))
            if "ARGCITY" in endings[0] and endings not in seen:
                seen.add(endings)
                source = (place / f"templates/{name}.jinja").read_text(encoding="utf-8")
                models[name] = folder / place.name / name
                write_stand_in(models[name], source, expected["control_tokens"])
    tokenizers = {name: hfload.load(model) for name, model in models.items()}
    tokenizers["prompted"] = hfload.load(FIXTURES / "tokenizer-json", chat_template=CHATML, prompted_tools=True)

    distinct = {}
    for name, tok in tokenizers.items():
        with suppress(hfload.HfloadError):  # it cannot offer these tools, or its calls cannot be read
            tok.response_parser(prompt=prompt(tok, tools))
            spellings = [tuple(map(tok.id_to_token, ids)) for _, _, ids in read_back(tok, tools, REPLIES[3:7:3])]
            distinct.setdefault(tuple(spellings), (name, tok))
    assert len(distinct) >= LEAST_FORMATS
    return dict(distinct.values())


def prompt(tok, tools, **options):
    return tok.tokenize_messages([U("q")], tools=tools, on_loss="ignore", **options)


def read_back(tok, tools, replies, **options):
    """Each reply that the template prints after its prompt and that is read as it was given: with both, its ids."""
    chat = prompt(tok, tools, **options)
    for reply in replies:
        with suppress(hfload.HfloadError):
            whole = tok.tokenize_messages([U("q"), reply], tools=tools, on_loss="ignore", add_eos=True, **options)
            ids = whole.ids[len(chat.ids) :]
            ids = ids[: min((at for at, id in enumerate(ids) if id in tok.stop_ids), default=-1) + 1]
            response = tok.parse_response(ids, prompt=chat)
            is_equal = functions(response) == [made["function"] for made in reply.get("tool_calls", [])]
            is_equal &= response.message.get("reasoning_content") == reply.get("reasoning_content")
            # Where a template has no place for reasoning, that is put in the text, and no grammar asks for it.
            is_equal &= tok.capabilities.reasoning or not response.text.startswith("<think>")
            if whole.ids[: len(chat.ids)] == chat.ids and response.complete and is_equal and not response.problems:
                yield chat, reply, ids


def spelled_arguments(tok, tools):
    """How a template writes arguments, which many have in common: from the tool's name to the marker after them."""
    reply = A("", tool_calls=[call({"text": "é", "names": ["b"], "free": True, "size": 7777}, name="note")])
    text = tok.tokenize_messages([U("q"), reply], tools=tools, on_loss="ignore").text
    return re.match(r".*7777[^>]*", text[text.rindex("note") :], re.DOTALL)[0]


def report(failures):
    return "\n".join(map(repr, failures))


def test_the_templates_own_replies_are_taken(formats, tools):
    refused = []
    taken = 0
    for name, tok in formats.items():
        engine = Xgrammar(tok)
        for thinking in (True, False) if tok.capabilities.reasoning else (True,):
            replies = REPLIES if thinking else REPLIES[:3:2]
            for chat, reply, ids in read_back(tok, tools, replies, thinking=thinking):
                for tool_choice in ("auto", "required") if not reply["content"] else ("auto",):
                    if engine.takes(engine.grammar(chat, tool_choice), ids):
                        taken += 1
                    else:
                        refused.append((name, thinking, tool_choice, tok.decode(ids, include_special=True)))
    assert not refused, report(refused)
    assert taken > 6 * len(formats)


def test_a_grammar_after_the_reasoning_takes_the_rest_of_the_reply(formats, tools):
    refused = []
    taken = 0
    for name, tok in formats.items():
        engine = Xgrammar(tok)
        for chat, reply, ids in read_back(tok, tools, REASONED, thinking=True):
            end = next(at for at in range(len(ids)) if CLOSED.search(tok.decode(ids[:at], include_special=True)))
            grammar = engine.grammar(chat, "auto" if reply["content"] else "required", after_reasoning=True)
            if engine.takes(grammar, ids[end:]) and (reply["content"] or not engine.takes(grammar, ids)):
                taken += 1
            else:
                refused.append((name, tok.decode(ids[end:], include_special=True)))
    assert not refused, report(refused)
    assert taken > len(formats)


def test_every_value_that_is_read_back_is_taken(formats):
    properties = {key: schema | {"description": "It"} for key, (schema, _) in VALUES.items()}
    tools = [tool("note", having(**properties) | {"required": []})]
    # Several to a call, to be quick, and in another order than the schema's.
    rows = zip_longest(*([(key, value) for value in values] for key, (_, values) in reversed(VALUES.items())))
    arguments = [dict(filter(None, row)) for row in rows]
    refused = []
    taken = 0
    by_arguments = {spelled_arguments(tok, tools): (name, tok) for name, tok in formats.items()}
    for name, tok in by_arguments.values():
        engine = Xgrammar(tok)
        replies = [A("", tool_calls=[call(each, name="note")]) for each in arguments]
        if not any(read_back(tok, tools, replies[:1])):  # its prompt opens the reasoning
            replies = [reply | {"reasoning_content": "Hm"} for reply in replies]
        for chat, _, ids in read_back(tok, tools, replies):
            if engine.takes(engine.grammar(chat), ids):
                taken += 1
            else:
                refused.append((name, tok.decode(ids, include_special=True)))
    assert not refused, report(refused)
    assert len(by_arguments) > LEAST_FORMATS / 3 and taken > 0.8 * len(arguments) * len(by_arguments)


def test_xgrammar_offers_each_token_of_a_value_on_a_real_vocabulary(corpus):
    """There a token has several bytes, and may fit both the text and another option, such as "null"."""
    tok = hfload.load(corpus / "models/glm-4.5")
    engine = Xgrammar(tok)
    tools = [
        tool("note", having(text={"type": ["string", "null", "integer"]}, names=VALUES["names"][0]) | {"required": []})
    ]
    texts = [*TEXTS, "nullable", "100 m", "<b>a</b>", "a</arg_value> </tool_call><"]
    calls = [call({"text": text}, f"id{number}", "note") for number, text in enumerate(texts)]
    reply = A("Hi\n\n<b>", tool_calls=[*calls, call({"names": texts}, name="note")])
    [(chat, _, ids)] = read_back(tok, tools, [reply])
    assert engine.offers(tok.structural_tag(chat), ids)


@pytest.mark.parametrize("asked", ASKED)
def test_random_walks_are_read_back(formats, tools, engine_for, trip, asked):
    """Each format is walked once in each engine, and is asked something else in each."""
    first = (ASKED.index(asked) + (engine_for is Xgrammar)) % len(ASKED)
    share = list(formats.items())[first :: len(ASKED)]
    options = {"tool_choice": asked}
    if asked == "json":
        options = {"tool_choice": "none", "json_schema": trip.model_json_schema()}
    failures = []
    walked = 0
    for name, tok in share:
        engine = engine_for(tok)
        chat = prompt(tok, tools)
        ids = engine.walk(engine.grammar(chat, **options), name)
        response = ids and tok.parse_response(ids, prompt=chat)
        if ids is None or (response.problems and has_two_readings(tok, response)):
            continue
        walked += 1
        if fault := fault_in(response, asked, trip):
            failures.append((name, fault[0], response.text))
    assert not failures, report(failures)
    assert walked > 0.7 * len(share)


def fault_in(response, asked, trip):
    if response.problems or (asked == "required" and not functions(response)):
        return response.problems or ["no call"]
    values = [function["arguments"] for function in functions(response) if function["name"] == "plan"]
    try:
        for value in [json.loads(response.message["content"])] if asked == "json" else values:
            trip.model_validate(value)
    except ValueError as error:
        return [str(error)]
    return None
