"""Every shape of row, in the batch function and in the command."""

import copy
import json

import pytest
from support import FIXTURES, TOOLS, A, S, U, calling, copy_of, fixture, native_ids, with_template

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


def thinking(thought, text):
    """The same with reasoning, for which the template's prompt opens the block."""
    return f"<|turn|>assistant\n<think>«{thought}</think>{text}<|end|>»\n"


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
ANSWERED = sample(ASKED + reply("b"))
XLAM_TOOL = {"name": "weather", "parameters": {"city": {"type": "str"}}}
CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CITY_TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY_SCHEMA}}
GLAIVES_SYSTEM = "You are a helpful assistant with access to the following functions. Use them if required"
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
    "a token across the seam": ({"raw_prompt": "the re", "completion": "d fox"}, sample("the« red fox<|end|>»")),
    "an answer in JSON": ({"prompt": "a\n", "completion": '{"role": 1}'}, sample('a\n«{"role": 1}<|end|>»')),
    "text": ({"text": "the fox", "url": "u"}, sample("«the fox<|end|>»")),
    "alpaca": ({"instruction": "a", "input": "", "output": "b", "text": "Q: a A: b"}, sample(ASKED + reply("b"))),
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
        {
            "conversations": [
                said("human", "a"),
                said("gpt", "b"),
                said("function_call", CALL),
                said("function-call", CALL),
            ]
        },
        sample(ASKED + reply("b" + PRINTED_CALL * 2)),
    ),
    "a call with reasoning and tags": (
        {
            "conversations": [
                said("human", "a"),
                said("function_call", f"<think>t</think><tool_call>{CALL}</tool_call>"),
            ]
        },
        sample(ASKED + thinking("t", PRINTED_CALL)),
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
        sample(ASKED + thinking("t", PRINTED_CALL)),
    ),
    "gsm8k": ({"question": "a", "answer": "b"}, ANSWERED),
    "math": ({"problem": "a", "solution": "so 4", "answer": "4", "level": 1}, sample(ASKED + reply("so 4"))),
    "prompt and response": ({"prompt": "a", "response": "b"}, ANSWERED),
    "flan": ({"inputs": "a", "targets": "b"}, ANSWERED),
    "squad": (
        {"context": "i", "question": "a", "answers": {"text": ["b", "bb"], "answer_start": [1, 1]}},
        sample(turn("user", "a\ni") + reply("b")),
    ),
    "a number": ({"instruction": "a", "output": 36}, sample(ASKED + reply("36"))),
    "a weight as text": ({"messages": [U("a"), A("b", weight="1")], "weight": "1"}, ANSWERED),
    "instruction and question": (
        {"instruction": "i", "question": "a", "output": "b"},
        sample(turn("user", "i\na") + reply("b")),
    ),
    "a column of reasoning": (
        {"Question": "a", "Complex_CoT": "t", "Response": "b"},
        sample(ASKED + thinking("t", "b")),
    ),
    "reasoning as a setting": ({"input": [U("a")], "output": "b", "reasoning": "off"}, ANSWERED),
    "a chat beside its schema": ({"messages": [U("a"), A("b")], "schema": "{}", "summary": "s"}, ANSWERED),
    "xlam": (
        {"query": "a", "tools": json.dumps([XLAM_TOOL]), "answers": f"[{CALL}]"},
        sample(turn("tools", json.dumps([CITY_TOOL])) + ASKED + reply(PRINTED_CALL)),
    ),
    "vertex": (
        {
            "systemInstruction": {"parts": [{"text": "s"}]},
            "contents": [
                {"role": "user", "parts": [{"text": "a"}]},
                {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": {"city": "x"}}}]},
                {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"t": 1}}}]},
                {"role": "model", "parts": [{"text": "b"}]},
            ],
        },
        sample(
            turn("system", "s") + ASKED + reply(PRINTED_CALL) + turn("tool", '<result>{"t": 1}</result>') + reply("b")
        ),
    ),
    "glaive": (
        {
            "system": f"SYSTEM: {GLAIVES_SYSTEM} -\n{json.dumps(CITY_TOOL['function'], indent=4)}\n",
            "chat": 'USER: a\n\n\nASSISTANT: <functioncall> {"name": "weather", "arguments": \'{"city": "x"}\'} '
            "<|endoftext|>\n\n\nFUNCTION RESPONSE: sun\n\n\nASSISTANT: b <|endoftext|>\n\n\n",
        },
        sample(
            turn("tools", json.dumps([CITY_TOOL]))
            + turn("system", f"{GLAIVES_SYSTEM}.")
            + ASKED
            + reply(PRINTED_CALL)
            + turn("tool", "<result>sun</result>")
            + reply("b")
        ),
    ),
    "a rendered chat": ({"text": ASKED + turn("assistant", "b")}, sample(f"«{ASKED}{turn('assistant', 'b')}»")),
    "a rendered prompt": (
        {"prompt": ASKED + "<|turn|>assistant\n", "completion": "b"},
        sample(ASKED + reply("b").removesuffix("\n")),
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
    "'Who won.The home side.'; which is it": {"prompt": "Who won?", "completion": "The home side."},
    "'context' would be left out": {"prompt": "a ", "context": "i", "completion": "b"},
    "'choices' would be left out": {"question": "a", "choices": ["x", "y"], "answer": "x"},
    "'A' would be left out": {"question": "a", "A": "x", "B": "y", "answer": "B"},
    "'answer' would be left out": {"problem": "a", "solution": "3 * 4", "answer": "12"},
    "'generated_solution': 'output'": {"question": "a", "generated_solution": "3 * 4 = 12", "answer": "12"},
    "'thinking_trajectories': 'reasoning'": {"question": "a", "thinking_trajectories": ["想一想"], "solution": "12"},
    "'summary' would be left out": {"text": "a", "summary": "b"},
    "'replies' would be left out": {"text": "a", "role": "prompter", "replies": [{"text": "b"}]},
    "tree of replies": {"prompt": {"text": "a", "role": "prompter", "replies": [{"text": "b"}]}},
    "never closes it": {"messages": [U("a"), A("<think>and so")]},
    "has only": {"instruction": "a"},
    "not one answer": {"instruction": "a", "output": ["b", "c"]},
    "history has": {"instruction": "a", "output": "b", "history": ["q"]},
    "Python's notation": {"prompt": str([U("a")]), "completion": str([A("b")])},
    "flag all of it": {"conversations": [said("human", "a"), said("gpt", "b", weight=0), said("tool_call", CALL)]},
    "reasoning part cannot be left out": {
        "messages": [U("a"), A([{"type": "reasoning", "value": "t", "loss_weight": 0}, {"type": "text", "value": "b"}])]
    },
    "rejected: message 1": {"prompt": [U("a")], "chosen": "b", "rejected": [{"role": "asistant", "content": "c"}]},
}


@pytest.mark.parametrize(("message", "row"), REFUSED.items(), ids=REFUSED)
def test_what_cannot_be_followed_is_refused(message, row):
    with pytest.raises(hfload.MessageError, match=message):
        by_batch([row])


@pytest.mark.parametrize("other", [{"has_reasoning": True}, {"cot_type": "a puzzle"}, {"first_attempt": "It is b"}])
def test_a_column_that_only_sounds_like_a_part_is_passed_over(other):
    assert by_batch([{"question": "a", "answer": "It is b", **other}]) == [sample(turn("user", "a") + reply("It is b"))]


@pytest.mark.parametrize(
    ("row", "columns", "expected"),
    [
        ({"frage": "a", "antwort": "b"}, {"frage": "instruction", "antwort": "output"}, ANSWERED),
        ({"prompt": "a", "completion": "b"}, {"prompt": "instruction"}, ANSWERED),
        ({"prompt": "1+", "completion": "1"}, {"prompt": "raw_prompt"}, sample("1+«1<|end|>»")),
        ({"problem": "a", "solution": "s", "answer": "b"}, {"answer": "output"}, ANSWERED),
        ({"question": "a", "choices": ["x"], "answer": "b"}, {"choices": "ignore"}, ANSWERED),
        (
            {"question": "a", "choices": ["x", "y"], "answer": "b"},
            {"choices": "input"},
            sample(turn("user", "a\nx\ny") + reply("b")),
        ),
    ],
)
def test_a_column_takes_the_role_that_it_is_given(row, columns, expected, tmp_path, capsys):
    assert by_batch([row], columns=columns) == [expected]
    flags = [word for name, role in columns.items() for word in ("--column", f"{name}={role}")]
    assert by_command(tmp_path, [row], *flags) == [expected]

    assert main(["dataset", str(MODEL), str(tmp_path / "in.jsonl"), "--dry-run"]) == 1
    assert flags[1] in capsys.readouterr().err  # the refusal shows the flag


@pytest.mark.parametrize(
    ("columns", "message"), [({"id": "ouput"}, "did you mean 'output'"), ({"mesages": "text"}, "no column 'mesages'")]
)
def test_a_misspelled_column_or_role_is_refused(columns, message):
    with pytest.raises(hfload.ArgumentError, match=message):
        by_batch([{"messages": CHAT, "id": 1}], columns=columns)


def test_a_base_models_prompt_can_only_be_text(tmp_path):
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, {"chat_template.jinja": None}))
    assert by_batch([{"prompt": "1+", "completion": "1"}], tok) == [sample("1+«1<|end|>»")]


def test_the_nulls_of_an_exported_table_are_left_out(tmp_path):
    padded = copy.deepcopy(CITY_TOOL)
    padded["function"]["parameters"]["properties"]["path"] = None
    row = {"messages": [U("a", tool_calls=None), calling({"city": "x", "path": None})], "tools": [padded]}
    assert by_command(tmp_path, [row]) == [sample(turn("tools", json.dumps([CITY_TOOL])) + ASKED + reply(PRINTED_CALL))]


def test_a_null_that_the_tool_requires_is_no_padding():
    row = {"messages": [U("a"), calling({"city": None, "path": None})], "tools": [CITY_TOOL]}
    printed = PRINTED_CALL.replace('"x"', "null")
    assert by_batch([row]) == [sample(turn("tools", json.dumps([CITY_TOOL])) + ASKED + reply(printed))]


@pytest.mark.parametrize("key", ["parameters", "input_schema", "inputSchema"])
def test_a_required_null_stays_under_every_name_for_the_schema(key):
    function = CITY_TOOL["function"]
    tool = {"name": function["name"], key: function["parameters"]}
    [row] = by_batch([{"messages": [U("a"), calling({"city": None, "path": None})], "tools": [tool]}])
    trained = [label for label in row["labels"] if label != -100]
    assert trained == ids(PRINTED_CALL.replace('"x"', "null") + "<|end|>")


@pytest.mark.parametrize("messages", [[U("a")], [U("a"), A("b", weight=0)]])
def test_nothing_to_train_is_never_silent(messages, tmp_path, capsys):
    with pytest.warns(hfload.HfloadWarning, match="nothing to train, so it gives no row"):
        assert by_batch([{"messages": messages}, {"messages": CHAT}]) == [ANSWERED]
    (tmp_path / "in").write_text(json.dumps({"messages": messages}))
    assert main(["dataset", str(MODEL), str(tmp_path / "in"), str(tmp_path / "out.jsonl")]) == 1
    assert "no row has anything to train" in capsys.readouterr().err
    assert not (tmp_path / "out.jsonl").exists()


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
        ([{"type": "audio_url", "audio_url": {"url": "1.wav"}}], {"audios": ["1.wav"]}, "[audio_url]"),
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
    row = {"prompt": prompt, "completion": " the fox" + " red" * 30}
    rows = by_batch([row], max_length=50, truncation=side, train_on="all" if side == "right" else "assistant")
    labels = whole["input_ids"] if side == "right" else whole["labels"]
    assert rows == [{"input_ids": whole["input_ids"][kept], "labels": labels[kept]}]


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


def test_each_reply_is_trained_after_its_real_prompt(tmp_path, capsys):
    first = sample(turn("user", "q") + thinking("t", "r"))
    second = sample(EARLIER_TEXT + thinking("u", "b"))
    rows = [{"id": 7, "messages": THINKING}]
    expected = [first | {"id": 7}, second | {"id": 7}]
    assert by_batch(rows, keep=["id"]) == expected
    assert by_command(tmp_path, rows, "--keep", "id", "--json") == expected
    summary = json.loads(capsys.readouterr().out)
    assert (summary["input_rows"], summary["rows"], summary["split"]) == (1, 2, 1)
    assert summary["tokens_from_splitting"] == len(first["input_ids"])
    assert summary["replies_without_reasoning"] == 0
    assert by_batch([{"prompt": THINKING[:3], "completion": THINKING[3:]}]) == [second]
    assert by_batch([{"messages": THINKING, "label": True}]) == [second | {"label": True}]


def test_without_per_turn_the_summary_counts_lost_reasoning(tmp_path, capsys):
    rows = [{"messages": THINKING * 2, "id": 1}, {"messages": THINKING, "source": "x"}]
    assert len(by_command(tmp_path, rows, "--no-per-turn", "--json")) == 2
    summary = json.loads(capsys.readouterr().out)
    assert summary["replies_without_reasoning"] == 4
    assert summary["unread_columns"] == ["id", "source"]


@pytest.mark.parametrize(("row", "expected"), SHAPES.values(), ids=SHAPES)
def test_hfload_tokenize_takes_every_row(row, expected, tmp_path, capsys):
    (tmp_path / "row.json").write_text(json.dumps(row))
    assert main(["tokenize", str(MODEL), str(tmp_path / "row.json"), "--json"]) == 0
    shown = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    columns = [values for name, values in expected.items() if name != "label"]
    assert [values for each in shown for values in (each["ids"], each["labels"])] == columns


@pytest.mark.parametrize("command", ["render", "tokenize"])
def test_a_rows_weight_does_not_keep_it_from_being_shown(command, tmp_path, capsys):
    (tmp_path / "row.json").write_text(json.dumps({"messages": CHAT, "weight": 0.5}))
    assert main([command, str(MODEL), str(tmp_path / "row.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == ASKED + turn("assistant", "b")
