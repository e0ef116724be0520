import pytest
from support import CHATML, FIXTURES, A, T, U, call, calling, fixture, native_ids, trained, with_template

import hfload


def test_short_call_ids_for_mistral():
    tok = hfload.load(fixture("tekken").base.file, family="mistral")
    chat = tok.tokenize_messages(
        [U("q"), A("", tool_calls=[call({"n": 1}, "call_from_openai")]), T("1", "call_from_openai")]
    )
    assert chat.text.count('"call00001"') == 2
    assert "replaced" in chat.notes[0]


def _printing_calls(text):
    return with_template(
        CHATML.replace("{{ m.content }}", "{{ m.content }}{% for c in m.tool_calls %}" + text + "{% endfor %}")
    )


def test_a_template_that_prints_the_id_for_the_name():
    tok = _printing_calls("{{ c.id }} {{ c.function.arguments | tojson }}")
    for id, printed, notes in (
        (None, "functions.weather:0", 0),
        ("weather:7", "weather:7", 0),
        ("call_x", "functions.weather:0", 1),
    ):
        chat = tok.tokenize_messages([U("q"), A("", tool_calls=[call({"days": 1}, id)])])
        assert trained(tok, chat) == [printed + ' {"days": 1}<|end|>']
        assert len(chat.notes) == notes


def test_only_the_ids_that_a_template_refuses_are_replaced():
    tok = _printing_calls("{{ raise_exception('short') if c.id | length < 9 }}{{ c.id }} {{ c.function | tojson }}")
    text = tok.render([U("q"), A("", tool_calls=[call({"days": 1}, id) for id in ("abcd", "call_0123456789")])])
    assert "abcd" not in text
    assert "call00001" in text
    assert "call_0123456789" in text


def test_a_result_without_an_id_finds_its_call_by_name():
    printed = (
        "{{ m.content }}{{ m.tool_call_id }}{% for c in m.tool_calls %}{{ c.id }} {{ c.function.arguments | "
        "tojson }}{% endfor %}"
    )
    calls = A("", tool_calls=[call({"days": 1}, None, name) for name in "fg"])
    results = [{"role": "tool", "name": name, "content": f"of {name}: "} for name in "gf"]
    text = with_template(CHATML.replace("{{ m.content }}", printed)).render([U("q"), calls, *results])
    assert "of g: functions.g:1" in text
    assert "of f: functions.f:0" in text


TWO_CALLS = A("", tool_calls=[call({"n": "one"}, "c1"), call({"n": "two"}, "c2")])
SWAPPED = [U("q"), TWO_CALLS, T("2nd", "c2"), T("1st", "c1"), A("ok")]


def _chatml(body):
    return with_template(CHATML.replace("{{ m.content }}", "{{ m.content }}" + body))


def _any_arguments(calls="m.tool_calls", before=""):
    return "{% for c in " + calls + " %}" + before + "{{ c.function | tojson }}{% endfor %}"


def test_results_go_in_their_calls_order_where_no_ids_are_printed():
    tok = _chatml(_any_arguments())
    chat = tok.tokenize_messages(SWAPPED)
    assert chat.text.index("1st") < chat.text.index("2nd")
    assert [note.kind for note in chat.notes] == ["results_reordered"]
    assert list(dict.fromkeys(chat.message_indices)) == [0, 1, 3, 2, 4]


def test_results_stay_where_ids_link_them():
    chat = _chatml("{{ m.tool_call_id }}" + _any_arguments(before="{{ c.id }}")).tokenize_messages(SWAPPED)
    assert chat.text.index("2ndc2") < chat.text.index("1stc1")
    assert chat.notes == ()


def test_a_missing_result_keeps_its_place_where_places_link_them():
    chat = _chatml(_any_arguments()).tokenize_messages(SWAPPED[:3])
    assert "tool\n[This call has no result.]<|end|>\n<|turn|>tool\n2nd" in chat.text
    assert [note.kind for note in chat.notes] == ["result_missing"]


def test_parallel_calls_become_a_turn_each():
    tok = _chatml(_any_arguments("(m.tool_calls or [])[:1]"))
    chat = tok.tokenize_messages(SWAPPED)
    written = [f'{{"name": "weather", "arguments": {{"n": "{n}"}}}}<|end|>' for n in ("one", "two")]
    assert trained(tok, chat) == [*written, "ok<|end|>"]
    assert chat.text.index("one") < chat.text.index("1st") < chat.text.index("two") < chat.text.index("2nd")
    assert [note.kind for note in chat.notes] == ["results_reordered", "calls_split"]


QUOTES_RESULTS = CHATML.replace(
    "{{ m.content }}", "{{ m.content | tojson if m.role == 'tool' else m.content }}" + _any_arguments()
)


@pytest.mark.parametrize(("data", "printed"), [({"t": 1}, '{"t": 1}'), ([1, 2], "[1, 2]"), ({}, "{}")])
def test_a_result_stays_an_object_for_a_template_that_encodes_it(data, printed):
    tok = with_template(QUOTES_RESULTS)
    chat = tok.tokenize_messages([U("q"), calling({}), T(data), A("ok")])
    assert f"tool\n{printed}<|end|>" in chat.text
    assert trained(tok, chat)[-1] == "ok<|end|>"
    assert chat.notes == ()
    assert chat.messages[2]["content"] == data


def test_an_object_result_is_escaped():
    tok = with_template(QUOTES_RESULTS)
    chat = tok.tokenize_messages([U("q"), calling({}), T({"t": "<|pad|>"})])
    assert '{"t": "<|pad|>"}' in chat.text
    assert tok.pad_id not in chat.ids


@pytest.mark.parametrize(
    ("text", "printed"), [('{"t": 1}', '{"t": 1}'), ("[1,\n 2]", "[1,\n 2]"), ('"sun"', '"sun"'), ("sun", '"sun"')]
)
def test_json_text_is_not_quoted_again(text, printed):
    tok = with_template(QUOTES_RESULTS)
    chat = tok.tokenize_messages([U("q"), *[calling({}), T(text)] * 3])
    assert chat.text.count(f"tool\n{printed}<|end|>") == 3
    assert chat.ids == native_ids(FIXTURES / "tokenizer-json/tokenizer.json", chat.text)
    assert chat.notes == ()


def test_json_text_is_escaped():
    tok = with_template(QUOTES_RESULTS)
    chat = tok.tokenize_messages([U("q"), calling({}), T('{"t": "<|pad|>"}')])
    assert '{"t": "<|pad|>"}' in chat.text
    assert tok.pad_id not in chat.ids


# Untidy rounds

# Refuses a result with no call, and a user's message while a call is open.
TIDY = (
    "{% set ns = namespace(open=0) %}{% for m in messages %}"
    "{{ raise_exception('stray') if m.role == 'tool' and not ns.open }}"
    "{{ raise_exception('open') if m.role != 'tool' and ns.open }}"
    "{% set ns.open = ns.open - 1 if m.role == 'tool' else (m.tool_calls or []) | length %}"
    "[{{ m.role }}:{{ m.content }}" + _any_arguments() + "]{% endfor %}"
)
ONE = '{"name": "weather", "arguments": {"n": "one"}}'
ONE_CALL = A("", tool_calls=[call({"n": "one"}, "c1")])


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([ONE_CALL, U("stop")], f"[assistant:{ONE}][tool:[This call has no result.]][user:stop]"),
        ([ONE_CALL, U("wait"), T("late", "c1")], f"[assistant:{ONE}][tool:late][user:wait]"),
        ([A("a"), T("stray", "c9")], "[assistant:a][user:[A tool's result:]\n\nstray]"),
        ([ONE_CALL, T("sun", "another id")], f"[assistant:{ONE}][tool:sun]"),
    ],
)
def test_an_untidy_round_is_mended_for_a_template_that_refuses_it(messages, expected):
    assert hfload.ChatTemplate(TIDY).render([U("q"), *messages]) == "[user:q]" + expected


def test_an_untidy_round_stays_for_a_template_that_takes_it():
    chat = _chatml(_any_arguments()).tokenize_messages([U("q"), ONE_CALL, U("stop")])
    assert f"{ONE}<|end|>\n<|turn|>user\nstop" in chat.text
    assert chat.notes == ()


def test_a_result_is_given_the_name_that_the_template_would_search_for():
    """The search takes time by the square of the calls, and finds a later call where a client reuses an id."""
    search = (
        "{% set found = namespace(name=m.name) %}{% if m.role == 'tool' and not m.name %}{% for other in messages %}"
        "{% for c in other.tool_calls if c.id == m.tool_call_id %}{% set found.name = c.function.name %}{% endfor %}"
        "{% endfor %}{% endif %}{{ found.name }}: {{ m.content }}"
        "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
    )
    tok = with_template(CHATML.replace("{{ m.content }}", search))
    messages = [U("q")]
    for name in ("first", "second"):
        messages += [
            A("", tool_calls=[call({}, "same", name)]),
            {"role": "tool", "content": "ok", "tool_call_id": "same"},
        ]
    text = tok.render(messages)
    assert (text.count("first: ok"), text.count("second: ok")) == (1, 1)


# It names a result after every call that has its id.
LOOKS_UP = (
    "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}{% if m.role == 'tool' %} from "
    "{% for c in messages | map(attribute='tool_calls') | select | sum(start=[]) if c.id == m.tool_call_id %}"
    "{{ c.function.name }}{% endfor %}{% endif %}"
)


@pytest.mark.parametrize("id", ["call_0", None])
@pytest.mark.parametrize("is_parallel", [True, False])
def test_calls_that_share_an_id_keep_their_own_results(id, is_parallel):
    f, g = (call({"n": 1}, id, name) for name in "fg")
    first, second = ({"role": "tool", "content": text, "tool_call_id": id} for text in ("1st", "2nd"))
    rounds = [A("", tool_calls=[f]), first, A("", tool_calls=[g]), second]
    chat = _chatml(LOOKS_UP).tokenize_messages(
        [U("q"), *([A("", tool_calls=[f, g]), first, second] if is_parallel else rounds)]
    )
    assert "1st from f<|end|>" in chat.text
    assert "2nd from g<|end|>" in chat.text
    assert [note.kind for note in chat.notes] == (["call_ids_replaced"] if id else [])


def test_a_repeated_id_stays_where_it_misleads_no_template():
    round = [A("", tool_calls=[call({"n": 1}, "call_0")]), T("1", "call_0")]
    tok = _chatml("{% for c in m.tool_calls %}{{ c | tojson }}{% endfor %}{{ m.tool_call_id }}")
    assert tok.render([U("q"), *round, *round]).count("call_0") == 4


def test_a_result_with_neither_id_nor_name_gets_its_calls_name():
    tok = _chatml(
        LOOKS_UP.replace(" from ", " from {{ m.name }}").replace("if c.id ==", "if not m.name and c.id and c.id ==")
    )
    text = tok.render([U("q"), A("", tool_calls=[call({"n": 1}, None, "f")]), {"role": "tool", "content": "1st"}])
    assert "1st from f<|end|>" in text
