"""Every shape of row, in the batch function and in the command."""

import json

import pytest
from support import FIXTURES, TOOLS, A, S, U, fixture, native_ids, with_template

import hfload
from hfload.cli import main

MODEL = FIXTURES / "tokenizer-json"
SEEING = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{% if p.type == 'text' %}{{ p.text }}{% else %}[{{ p.type }}]{% endif %}{% endfor %}"
    "{% endif %}<|end|>\n{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
CALL = '{"name": "weather", "arguments": {"city": "x"}}'
PRINTED_CALL = f"<call>{CALL}</call>"


def ids(text):
    return native_ids(MODEL / "tokenizer.json", text)


def turn(role, text):
    return f"<|turn|>{role}\n{text}<|end|>\n"


def reply(text):
    """A trained turn of the assistant's. What is trained stands between « and »."""
    return f"<|turn|>assistant\n«{text}<|end|>»\n"


def sample(marked, prefix=""):
    row = {f"{prefix}input_ids": [], f"{prefix}labels": []}
    for index, piece in enumerate(marked.replace("»", "«").split("«")):
        row[f"{prefix}input_ids"] += ids(piece)
        row[f"{prefix}labels"] += ids(piece) if index % 2 else [-100] * len(ids(piece))
    return row


def pair(chosen, rejected):
    return sample(chosen, "chosen_") | sample(rejected, "rejected_")


def said(speaker, value, **fields):
    return {"from": speaker, "value": value, **fields}


def by_batch(rows, tok=None, **options):
    names = dict.fromkeys(name for row in rows for name in row)
    batch = {name: [row.get(name) for row in rows] for name in names}
    columns = hfload.BatchTokenizer(tok or fixture(), **options)(batch)
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def by_command(folder, rows, *flags):
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert main(["dataset", str(MODEL), str(folder / "in.jsonl"), str(folder / "out.jsonl"), *flags]) == 0
    return [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]


EARLIER = [U("q"), A("r"), U("a")]
EARLIER_TEXT = turn("user", "q") + turn("assistant", "r") + turn("user", "a")
ASKED = turn("user", "a")
LAST_ONLY = sample(EARLIER_TEXT + reply("b"))
SHORT_PAIR = pair(ASKED + reply("b"), ASKED + reply("c"))
LONG_PAIR = pair(EARLIER_TEXT + reply("b"), EARLIER_TEXT + reply("c"))
BOTH_REPLIES = sample(turn("user", "q") + reply("r") + ASKED + reply("b"))
SHAPES = {
    "chat": ({"messages": [*EARLIER, A("b")]}, BOTH_REPLIES),
    "chat beside its sources": (
        {"messages": [*EARLIER, A("b")], "prompt": "q", "text": "rendered", "output": "b", "weight": 1.0},
        BOTH_REPLIES,
    ),
    "prompt and completion": ({"prompt": EARLIER, "completion": [A("b")]}, LAST_ONLY),
    "as JSON text": ({"prompt": json.dumps(EARLIER), "completion": json.dumps([A("b")])}, LAST_ONLY),
    "completion of text": ({"prompt": EARLIER, "completion": "b"}, LAST_ONLY),
    "completion of two replies": ({"prompt": "q", "completion": [A("r"), U("a"), A("b")]}, BOTH_REPLIES),
    "messages and completion": ({"messages": EARLIER, "completion": "b"}, LAST_ONLY),
    "repeated completion": ({"messages": [*EARLIER, A("b")], "completion": "b"}, LAST_ONLY),
    "strings": ({"prompt": "the red", "completion": " fox"}, sample("the red« fox<|end|>»")),
    "strings with EOS": ({"prompt": "the red", "completion": " fox<|end|>"}, sample("the red« fox<|end|>»")),
    "a token across the seam": ({"prompt": "the re", "completion": "d fox"}, sample("the« red fox<|end|>»")),
    "an answer in JSON": ({"prompt": "a\n", "completion": '{"role": 1}'}, sample('a\n«{"role": 1}<|end|>»')),
    "text": ({"text": "the fox", "url": "u"}, sample("«the fox<|end|>»")),
    "alpaca": ({"instruction": "a", "input": "", "output": "b", "text": "rendered"}, sample(ASKED + reply("b"))),
    "alpaca in full": (
        {"system": "s", "history": [["q", "r"]], "instruction": "a", "input": "i", "output": "b"},
        sample(turn("system", "s") + turn("user", "q") + turn("assistant", "r") + turn("user", "a\ni") + reply("b")),
    ),
    "dolly": ({"instruction": "a", "context": "i", "response": "b"}, sample(turn("user", "a\ni") + reply("b"))),
    "pair": ({"prompt": EARLIER, "chosen": [A("b")], "rejected": [A("c")]}, LONG_PAIR),
    "pair of whole chats": ({"chosen": [*EARLIER, A("b")], "rejected": [*EARLIER, A("c")]}, LONG_PAIR),
    "pair that repeats its prompt": (
        {"prompt": EARLIER, "chosen": [*EARLIER, A("b")], "rejected": [*EARLIER, A("c")]},
        LONG_PAIR,
    ),
    "ultrafeedback": (
        {"prompt": "a", "chosen": [U("a"), A("b")], "rejected": [U("a"), A("c")], "messages": [U("a"), A("b")]},
        SHORT_PAIR,
    ),
    "pair that agrees": (
        {"chosen": [U("a"), A("b")], "rejected": [U("a"), A("b")]},
        pair(ASKED + reply("b"), ASKED + reply("b")),
    ),
    "sharegpt pair": (
        {"conversations": [said("human", "a")], "chosen": said("gpt", "b"), "rejected": said("gpt", "c")},
        SHORT_PAIR,
    ),
    "orca pair": ({"system": "", "question": "a", "chosen": "b", "rejected": "c"}, SHORT_PAIR),
    "ms-swift pair": ({"messages": [*EARLIER, A("b")], "rejected_response": "c"}, LONG_PAIR),
    "openai pair": (
        {"input": {"messages": EARLIER}, "preferred_output": [A("b")], "non_preferred_output": [A("c")]},
        LONG_PAIR,
    ),
    "pair of strings": (
        {"prompt": "the", "chosen": " fox", "rejected": " red"},
        pair("the« fox<|end|>»", "the« red<|end|>»"),
    ),
    "pair of whole strings": (
        {"chosen": "the fox", "rejected": "the red"},
        pair("the« fox<|end|>»", "the« red<|end|>»"),
    ),
    "label": ({"messages": [*EARLIER, A("b")], "label": False}, LAST_ONLY | {"label": False}),
    "label as a number": ({"messages": [*EARLIER, A("b")], "label": 1}, LAST_ONLY | {"label": True}),
    "kto_tag": ({"prompt": EARLIER, "completion": "b", "kto_tag": "False"}, LAST_ONLY | {"label": False}),
    "a reply, then calls": (
        {"conversations": [said("human", "a"), said("gpt", "b"), *[said("function_call", CALL)] * 2]},
        sample(ASKED + reply("b" + PRINTED_CALL * 2)),
    ),
    "a call with reasoning and tags": (
        {
            "conversations": [
                said("human", "a"),
                said("function_call", f"<think>t</think><tool_call>{CALL}</tool_call>"),
            ]
        },
        sample(ASKED + reply("<think>t</think>" + PRINTED_CALL)),
    ),
    "results in their own tags": (
        {
            "conversations": [
                said("human", "a"),
                said("function_call", f"[{CALL}, {CALL}]"),
                said("tool", "<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>\n"),
                said("gpt", "b"),
            ]
        },
        sample(
            ASKED
            + reply(PRINTED_CALL * 2)
            + turn("tool", "<result>1</result>")
            + turn("tool", "<result>2</result>")
            + reply("b")
        ),
    ),
    "openorca": (
        {"system_prompt": "s", "question": "a", "response": "b"},
        sample(turn("system", "s") + ASKED + reply("b")),
    ),
    "anthropic's blocks": (
        {
            "prompt": [
                U("q"),
                A([{"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "x"}}]),
                U([{"type": "tool_result", "tool_use_id": "1", "content": "sun"}, {"type": "text", "text": "a"}]),
            ],
            "completion": [A("b")],
        },
        sample(
            turn("user", "q")
            + turn("assistant", PRINTED_CALL)
            + turn("tool", "<result>sun</result>")
            + ASKED
            + reply("b")
        ),
    ),
    "items of responses": (
        {
            "input": [*EARLIER],
            "output": [
                A("b"),
                {"type": "function_call", "call_id": "1", "name": "weather", "arguments": '{"city": "x"}'},
            ],
        },
        sample(EARLIER_TEXT + reply("b" + PRINTED_CALL)),
    ),
    "valued parts": (
        {
            "messages": [
                U([{"type": "text", "value": "a"}]),
                A([{"type": "reasoning", "value": "t"}, {"type": "tool_call", "value": CALL}]),
            ]
        },
        sample(ASKED + reply("<think>t</think>" + PRINTED_CALL)),
    ),
}


@pytest.mark.parametrize(("row", "expected"), SHAPES.values(), ids=SHAPES)
def test_shapes(row, expected, tmp_path):
    assert by_batch([row]) == [expected]
    assert by_command(tmp_path, [row]) == [expected]


@pytest.mark.parametrize("flag", [{"weight": 0}, {"loss_mask": 0}, {"train": False}, {"loss_scale": 0}])
def test_a_turns_flag_is_followed(flag):
    turns = [said("human", "q"), said("gpt", "r", **flag), said("human", "a"), said("gpt", "b")]
    assert by_batch([{"conversations": turns}]) == [LAST_ONLY]


CHAT = [U("a"), A("b")]
REFUSED = {
    "loss_mask": {"messages": CHAT, "loss_mask": [0, 1]},
    "weight: 0.5": {"messages": CHAT, "weight": 0.5},
    "train: False": {"text": "a", "train": False},
    "train_on_inputs": {"instruction": "a", "output": "b", "train_on_inputs": True},
    "labels": {"messages": CHAT, "labels": [-100, 5]},
    "no 'rejected'": {"messages": CHAT, "chosen": "b"},
    "no 'chosen'": {"prompt": "a", "rejected": "b"},
    "no prompt": {"chosen": [A("b")], "rejected": [A("c")]},
    "'completion' is another": {"messages": CHAT, "completion": "c"},
    "cannot be trained apart": {"prompt": CHAT, "completion": [A("c")]},
    "system would be left out": {"system": "s", "prompt": "a", "completion": "b"},
    "tools would be left out": {"text": "a", "tools": TOOLS},
    "image would be left out": {"text": "<image>", "images": ["1.jpg"]},
    "places for 1": {"messages": [U("<image>"), A("b")], "images": ["1.jpg", "2.jpg"]},
    "leaves open": {"prompt": "a", "response": "b"},
    "has only": {"instruction": "a"},
    "output is 4": {"instruction": "a", "output": 4},
    "history has": {"instruction": "a", "output": "b", "history": ["q"]},
    "Python's notation": {"prompt": str([U("a")]), "completion": str([A("b")])},
    "give both the same": {"conversations": [said("human", "a"), said("gpt", "b", weight=0), said("tool_call", CALL)]},
    "reasoning part cannot be left out": {
        "messages": [U("a"), A([{"type": "reasoning", "value": "t", "loss_weight": 0}, {"type": "text", "value": "b"}])]
    },
    "rejected: message 1": {"prompt": [U("a")], "chosen": "b", "rejected": [{"role": "asistant", "content": "c"}]},
}


@pytest.mark.parametrize(("message", "row"), REFUSED.items(), ids=REFUSED)
def test_what_cannot_be_followed_is_refused(message, row):
    with pytest.raises(hfload.MessageError, match=message):
        by_batch([row])


@pytest.mark.parametrize("other", [{"prompt": "a", "chosen": "b", "rejected": "c"}, {"messages": CHAT, "label": True}])
def test_rows_for_different_trainers_do_not_mix(other, tmp_path):
    rows = [{"messages": CHAT}, other]
    with pytest.raises(hfload.MessageError, match="but the first row has one example"):
        by_batch(rows)
    assert by_command(tmp_path, rows, "--rejects", str(tmp_path / "bad")) == [sample(ASKED + reply("b"))]


def test_kept_columns_match_rows_after_rejects(tmp_path):
    rows = [{"id": 1, "messages": "oops"}, {"id": 2, "messages": CHAT, "weight": 0.5, "meta": {"a": None}}]
    expected = [sample(ASKED + reply("b")) | {"id": 2, "weight": 0.5, "meta": {"a": None}}]
    with pytest.warns(hfload.HfloadWarning, match="skipped row 0"):
        assert by_batch(rows, keep=["id", "weight", "meta"], on_error="skip") == expected
    flags = ["--keep", "id", "--keep", "weight", "--keep", "meta", "--rejects", str(tmp_path / "bad")]
    assert by_command(tmp_path, rows, *flags) == expected
    with pytest.raises(hfload.ArgumentError, match="did you mean 'meta'"):
        by_batch(rows, keep=["meat"])
    with pytest.raises(hfload.ArgumentError, match="cannot be kept"):
        by_batch(rows, keep=["labels"])


def test_a_label_that_is_a_class_is_reported():
    with pytest.warns(hfload.HfloadWarning, match="label is not true or false"):
        assert by_batch([{"text": "the", "label": 1}]) == [sample("«the<|end|>»")]
    assert by_batch([{"messages": [*EARLIER, A("b")], "label": 1}], keep="label") == [BOTH_REPLIES | {"label": 1}]


def test_a_batch_of_bad_rows_has_the_columns_of_the_others():
    function = hfload.BatchTokenizer(fixture(), on_error="skip")
    with pytest.warns(hfload.HfloadWarning):
        assert function({"chosen": [None], "rejected": ["c"]}) == {name: [] for name in SHORT_PAIR}


@pytest.mark.parametrize("row", [{"text": "a"}, {"prompt": CHAT, "completion": CHAT}, {"chosen": "a", "rejected": "b"}])
def test_one_row_is_not_taken_for_a_batch(row):
    with pytest.raises(hfload.ArgumentError, match="batched=True"):
        hfload.BatchTokenizer(fixture())(row)


@pytest.mark.parametrize(
    ("question", "media", "printed"),
    [
        ("<image>a<image>", {"images": ["1.jpg", "2.jpg"]}, "[image]a[image]"),
        ("<image>\na", {"image": "1.jpg"}, "[image]\na"),
        ("a", {"images": ["1.jpg"]}, "[image]a"),
        ([{"type": "text", "text": "a"}, {"type": "image"}], {"images": ["1.jpg"]}, "a[image]"),
        ("<video><image>", {"videos": ["1.mp4"], "images": ["1.jpg"]}, "[video][image]"),
        ("a", {"images": []}, "a"),
        ("<image>", {}, "<image>"),
    ],
)
def test_media(question, media, printed):
    rows = by_batch([{"messages": [U(question), A("b")], **media}], with_template(SEEING))
    assert rows == [sample(turn("user", printed) + reply("b")) | media]


def test_a_system_column_is_not_doubled():
    rows = by_batch([{"system": "s", "messages": [S("s"), *CHAT]}])
    assert rows == [sample(turn("system", "s") + ASKED + reply("b"))]


def test_special_tokens_in_strings_stay_text_unless_allowed():
    row = {"prompt": "<|turn|>user\n", "completion": "the"}
    with pytest.warns(hfload.HfloadWarning, match="allowed_special='all'"):
        (escaped,) = by_batch([row])
    assert ids("<|turn|>")[0] not in escaped["input_ids"]
    assert fixture().decode(escaped["input_ids"]) == "<|turn|>user\nthe"
    assert by_batch([row], allowed_special="all") == [sample("<|turn|>user\n«the<|end|>»")]


def test_options_hold_for_strings():
    row = {"prompt": "the red", "completion": " fox"}
    assert by_batch([row], add_eos=False) == [sample("the red« fox»")]
    assert by_batch([row], train_on="all") == [sample("«the red fox<|end|>»")]
    with pytest.raises(hfload.TooLongError, match="truncation='left' or 'right'"):
        by_batch([row], max_length=2)


@pytest.mark.parametrize("repeats", [10, 100_000])
@pytest.mark.parametrize(("side", "kept"), [("right", slice(50)), ("left", slice(-50, None))])
def test_long_strings_are_cut_as_the_whole_would_be(side, kept, repeats):
    prompt = "the red fox " * repeats + "ran"
    whole = sample(f"{prompt}« the fox{' red' * 30}<|end|>»")
    rows = by_batch([{"prompt": prompt, "completion": " the fox" + " red" * 30}], max_length=50, truncation=side)
    assert rows == [{name: values[kept] for name, values in whole.items()}]


def test_both_answers_keep_the_same_prompt_when_one_is_too_long():
    long = "the fox " * 5 + "ran"
    row = {"prompt": EARLIER, "chosen": "b", "rejected": long}
    whole = pair(EARLIER_TEXT + reply("b"), EARLIER_TEXT + reply(long))
    limit = len(whole["rejected_input_ids"]) - 3
    assert by_batch([row], max_length=limit, truncation="turns") == [pair(ASKED + reply("b"), ASKED + reply(long))]
    assert by_batch([row], max_length=limit, truncation="left") == [{name: ids[3:] for name, ids in whole.items()}]


@pytest.mark.parametrize("key", ["input_schema", "inputSchema", "parameters"])
def test_tools_of_every_api_are_printed_alike(key):
    function = TOOLS[0]["function"]
    tool = {"name": function["name"], "description": function["description"], key: function["parameters"]}
    expected = sample(turn("tools", json.dumps(TOOLS)) + ASKED + reply("b"))
    assert by_batch([{"messages": CHAT, "tools": [tool]}]) == [expected]


def test_tools_from_a_generator_serve_every_row():
    expected = sample(turn("tools", json.dumps(TOOLS)) + ASKED + reply("b"))
    assert by_batch([{"prompt": [U("a")], "completion": "b"}] * 2, tools=iter(TOOLS)) == [expected] * 2


THINKING = [U("q"), A("r", reasoning_content="t"), U("a"), A("b", reasoning_content="u")]


def test_per_turn_trains_each_reply_after_its_real_prompt(tmp_path, capsys):
    first = sample(turn("user", "q") + reply("<think>t</think>r"))
    second = sample(EARLIER_TEXT + reply("<think>u</think>b"))
    rows = [{"id": 7, "messages": THINKING}]
    expected = [first | {"id": 7}, second | {"id": 7}]
    assert by_batch(rows, per_turn=True, keep=["id"]) == expected
    assert by_command(tmp_path, rows, "--per-turn", "--keep", "id", "--json") == expected
    summary = json.loads(capsys.readouterr().out)
    assert summary["rows"] == 2
    assert summary["input_rows"] == 1
    assert summary["replies_without_reasoning"] == 0
    assert by_batch([{"prompt": THINKING[:3], "completion": THINKING[3:]}], per_turn=True) == [second]
    assert by_batch([{"messages": THINKING, "label": True}], per_turn=True) == [second | {"label": True}]


def test_the_summary_counts_lost_reasoning_and_lists_unread_columns(tmp_path, capsys):
    by_command(tmp_path, [{"messages": THINKING * 2, "id": 1}, {"messages": THINKING, "source": "x"}], "--json")
    summary = json.loads(capsys.readouterr().out)
    assert summary["replies_without_reasoning"] == 4
    assert summary["unread_columns"] == ["id", "source"]
