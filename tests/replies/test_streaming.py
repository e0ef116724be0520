"""However a reply is cut, it is read the same, and its calls can be sent while they are written."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from replies.reply_models import FORMATS, functions, model, model_with_tokens, prompt_of, stream, template_of, written
from support import TOOLS, A, U, calling, fixture, with_template

import hfload
from hfload.replies.cursor import Cursor
from hfload.replies.events import Close, Open

ARGUMENTS = {"city": 'São "P" 🙂 <b>&\n two', "zip": "12345", "days": 3, "units": ["c", {"f": 1.5}]}
INTRUDERS = ["<c>", "</c>", "<think>", "</think>", "<|end|>", "<|pad|>", "```", "\n", '"', "\\", "}", "]", "weather"]


def joined_calls(deltas):
    """The calls as a client of OpenAI's API puts them together."""
    calls = {}
    for delta in deltas:
        for piece in delta.to_openai().get("tool_calls", []):
            if piece["index"] not in calls:
                calls[piece["index"]] = {"id": piece["id"], "name": piece["function"]["name"], "arguments": ""}
            calls[piece["index"]]["arguments"] += piece["function"]["arguments"]
    return list(calls.values())


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def content_of(deltas):
    return "".join(delta.content for delta in deltas)


@pytest.mark.parametrize("kind", FORMATS)
@settings(max_examples=40)
@given(data=st.data())
def test_any_cutting_gives_the_one_shot_result(kind, data):
    tok = data.draw(st.sampled_from([model, model_with_tokens]))(kind)
    text = written(tok, calling(ARGUMENTS, {"city": "x"}, content="Sure 🙂") | {"reasoning_content": "Hm"})
    for _ in range(data.draw(st.integers(0, 3))):
        start = data.draw(st.integers(0, len(text)))
        end = start + data.draw(st.integers(0, 12))
        text = text[:start] + data.draw(st.sampled_from(["", *INTRUDERS])) + text[end:]
    reply = data.draw(st.sampled_from([text, tok.encode(text)]))
    cuts = data.draw(st.just(range(len(reply))) | st.lists(st.integers(0, len(reply))).map(sorted))
    pieces = [reply[start:end] for start, end in zip([0, *cuts], [*cuts, len(reply)], strict=True)]
    options = {
        "prompt": data.draw(st.sampled_from([prompt_of(tok), None])),
        "tools": TOOLS,
        "stop": data.draw(st.sampled_from([(), "</c>", ["days", "ay"], "\n"])),
    }

    expected = tok.parse_response(reply, **options)
    deltas, response = stream(tok, pieces, stream_arguments=data.draw(st.booleans()), **options)
    assert response == expected
    assert content_of(deltas) == expected.message["content"]
    assert "".join(delta.reasoning_content for delta in deltas) == expected.message.get("reasoning_content", "")
    whole_calls = expected.to_openai().get("tool_calls", [])
    sound = [call for call in joined_calls(deltas) if is_json(call["arguments"])]
    assert sound == [{"id": call["id"], **call["function"]} for call in whole_calls]


@pytest.mark.parametrize("kind", FORMATS)
def test_arguments_are_sent_while_they_are_written(kind):
    tok = model(kind)
    arguments = {"zip": "12345", "days": 3, "city": "word " * 200 + "end"}
    ids = tok.encode(written(tok, calling(arguments)))
    deltas, response = stream(tok, ids, prompt=prompt_of(tok), stream_arguments=True)
    [early] = joined_calls(deltas[: len(ids) // 2])
    assert early["name"] == "weather"
    assert early["arguments"].count("word") > 80
    [call] = joined_calls(deltas)
    assert json.loads(call["arguments"]) == arguments
    assert call["id"] == response.message["tool_calls"][0]["id"]
    assert response.finish_reason == "tool_calls"


@pytest.mark.parametrize("kind", sorted(FORMATS.keys() - {"elements"}))
def test_a_long_list_is_sent_while_it_is_written(kind):
    tok = model(kind)
    ids = tok.encode(written(tok, calling({"units": [{"unit": "word"}] * 100})))
    deltas, _ = stream(tok, ids[: len(ids) // 2], prompt=prompt_of(tok), stream_arguments=True)
    assert joined_calls(deltas)[0]["arguments"].count("word") > 40


@pytest.mark.parametrize("kind", FORMATS)
def test_the_text_of_a_long_call_is_not_kept_to_be_read_again(kind, monkeypatch):
    unread = []
    append = Cursor.append
    monkeypatch.setattr(Cursor, "append", lambda cursor, text: append(cursor, text) or unread.append(len(cursor.text)))
    tok = model(kind)
    ids = tok.encode(written(tok, calling({"city": "word, " * 300, "units": ["c"] * 300})))
    stream(tok, ids, prompt=prompt_of(tok), stream_arguments=True)
    assert max(unread) < 100


def test_a_call_that_is_cut_off_never_joins_to_json():
    tok = model("object")
    deltas, response = stream(
        tok, ['<c>{"name": "weather", "arguments": {"days": 3}'], prompt=prompt_of(tok), stream_arguments=True
    )
    assert joined_calls(deltas)[0]["arguments"] == '{"days": 3, ] broken call'
    assert functions(response) == []
    assert response.finish_reason == "length"


def repairs():
    """What LangChain makes of a call's JSON, and the openai and anthropic SDKs, which both use jiter."""
    langchain = pytest.importorskip("langchain_core.utils.json").parse_partial_json
    jiter = pytest.importorskip("jiter").from_json
    return [
        langchain,
        lambda text: jiter(text.encode(), partial_mode=True),
        lambda text: jiter(text.encode(), partial_mode="trailing-strings"),
    ]


def repaired(repair, text):
    try:
        return repair(text)
    except ValueError:
        return None


@pytest.mark.parametrize("kind", FORMATS)
def test_no_client_can_repair_a_broken_call(kind):
    tok = model(kind)
    prompt = prompt_of(tok)
    ids = tok.encode(written(tok, calling({"city": 'print("\\hi")', "units": [{"a": "b"}, 1], "days": 3})))
    clients = repairs()
    assert all(repaired(repair, '{"days": 3') == {"days": 3} for repair in clients)
    broken = 0
    for end in range(len(ids)):
        deltas, response = stream(tok, [ids[:end]], prompt=prompt, stream_arguments=True)
        for call in [] if functions(response) else joined_calls(deltas):
            assert [repaired(repair, call["arguments"]) for repair in clients] == [None] * 3
            broken += 1
    assert broken > 10


def test_a_sound_call_after_a_broken_one_has_its_own_index_and_id():
    tok = model("object")
    text = '<c>{"name": "weather", "arguments": {"city": "print("hi")"}}</c>' + written(tok, calling({"city": "x"}))
    deltas, response = stream(tok, tok.encode(text), prompt=prompt_of(tok), stream_arguments=True)
    broken, sound = joined_calls(deltas)
    assert not is_json(broken["arguments"])
    assert broken["id"] != sound["id"] == response.message["tool_calls"][0]["id"]


def test_events_keep_the_order_of_the_reply():
    tok = model("object")
    parser = tok._replies.parser(prompt_of(tok), None)
    events = parser.push('<think>Hm</think>Before.<c>{"name": "weather", "arguments": {}}</c>After.<|end|>')
    opened = [event.kind for event in events if isinstance(event, Open)]
    assert opened == ["reasoning", "text", "call", "text"]
    assert [event.kind for event in events if isinstance(event, Close)] == opened
    assert events[-1].reason == "end"


def test_arguments_before_the_name_are_sent_with_it():
    tok = model("object")
    text = '<c>{"arguments": {"city": 150}, "name": "weather"}</c><|end|>'
    deltas, _ = stream(tok, text, prompt=prompt_of(tok), stream_arguments=True)
    assert [(call["name"], call["arguments"]) for call in joined_calls(deltas)] == [("weather", '{"city": "150"}')]


def test_without_a_prompt_other_arguments_give_another_id():
    tok = model("object")
    replies = [tok.parse_response(written(tok, calling({"city": city}))) for city in ("Oslo", "Rome")]
    assert len({reply.message["tool_calls"][0]["id"] for reply in replies}) == 2


def test_a_stop_string_ends_the_reply_and_none_of_it_is_sent():
    tok = fixture()
    parser = tok.response_parser(stop=["a fox"])
    deltas = [parser.push(id) for id in tok.encode("a fog, a fox plays")]
    assert parser.stopped
    assert content_of([*deltas, parser.finish()]) == "a fog, "
    assert parser.response.finish_reason == "stop"
    assert parser.response.problems == ()
    assert tok.parse_response("a fo", stop="a fox").message == A("a fo")


@pytest.mark.parametrize("start", ["", "\n<think></think>\n", "<think>\nOne\n\nTwo\n</think>\n\n"])
@pytest.mark.parametrize("stop", ["\n", "\n\n"])
def test_a_stop_of_whitespace_counts_only_in_the_answers_text(start, stop):
    tok = with_template(template_of("function").replace("{{ m.content }}", "{{ '\\n' ~ m.content }}"))
    options = {"prompt": prompt_of(tok), "stop": [stop]}
    _, response = stream(tok, tok.encode(start + "Yes\n\nNo<|end|>"), **options)
    assert (response.message["content"], response.finish_reason, response.problems) == ("Yes", "stop", ())
    _, response = stream(tok, tok.encode(start + written(tok, calling({"city": "a\n\nb"}))), **options)
    assert functions(response) == [{"name": "weather", "arguments": {"city": "a\n\nb"}}]


def test_the_padding_before_an_answer_starts_no_stop():
    tok = fixture()
    _, response = stream(tok, tok.encode("<think>Hm</think>\n- One\n- Two<|end|>"), stop=["\n-"])
    assert response.message == A("- One", reasoning_content="Hm")


def test_a_stop_may_be_an_id_or_a_token():
    tok = fixture()
    ids = tok.encode("Hi<|turn|>user")
    for stop in ("<|turn|>", tok.token_to_id("<|turn|>")):
        response = tok.parse_response(ids, stop=[stop])
        assert response.message == A("Hi")
        assert response.complete
        assert response.problems == ()
    with pytest.raises(hfload.ArgumentError, match="not empty"):
        tok.response_parser(stop=[""])


def test_ids_and_text_may_be_mixed():
    tok = fixture()
    _, response = stream(tok, ["a <|e", tok.encode("x"), tok.token_to_id("H"), "<|e", "nd|>"])
    assert response.message == A("a <|exH")
    assert response.complete
    with pytest.raises(hfload.TokenError):
        tok.response_parser().push(1.5)


@pytest.mark.parametrize("prefill", ["Once", "Once ", "Once <", "<think>Hm</think>Once"])
def test_a_prefill_is_left_out_of_the_deltas_on_request(prefill):
    tok = fixture()
    prompt = tok.tokenize_messages([U("q"), A(prefill)], continue_final_message=True)
    ids = tok.encode(" upon<|end|>")
    whole = prefill.rpartition("</think>")[2] + " upon"
    deltas, response = stream(tok, ids, prompt=prompt, include_prefill=False, stop="Once")
    assert content_of(deltas) == " upon"
    assert not any(delta.reasoning_content for delta in deltas)
    assert response.message["content"] == whole
    assert content_of(stream(tok, ids, prompt=prompt)[0]) == whole


def test_prefilled_reasoning_goes_on():
    tok = fixture()
    prompt = tok.tokenize_messages([U("q"), A("", reasoning_content="So")], continue_final_message="reasoning_content")
    deltas, response = stream(tok, tok.encode(" on</think>Hi<|end|>"), prompt=prompt, include_prefill=False)
    assert "".join(delta.reasoning_content for delta in deltas) == " on"
    assert response.message == A("Hi", reasoning_content="So on")
