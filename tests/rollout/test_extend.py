import pytest
from support import CHAT_MODELS, CHATML, TOOLS, A, S, T, U, call, copy_of, fixture, trained, with_template

import hfload


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_equals_tokenizing_the_whole_when_the_ids_were_the_usual_ones(model):
    tok, messages = fixture(model), [U("one")]
    chat = tok.tokenize_messages(messages)
    for text in ("two </s><|end|>", "three"):
        closed = tok.tokenize_messages([*messages, A("the fox")])
        sampled = [label for label in closed.labels[len(chat.ids) :] if label != -100]
        messages += [A("the fox"), U(text)]
        chat, whole = tok.extend(chat, sampled, [U(text)]), tok.tokenize_messages(messages)
        assert chat == whole
        assert chat.message_indices == whole.message_indices


def test_keeps_unusual_ids_for_hundreds_of_rounds():
    tok = fixture()
    sampled = [*(id for letter in "the" for id in tok.encode(letter)), tok.eos_id]
    assert sampled != tok.encode("the<|end|>")
    chat = tok.tokenize_messages([U("example"), A("not sampled"), U("go")])
    for round_ in range(200):
        before, chat = chat, tok.extend(chat, sampled, [U(str(round_))])
        assert chat.ids[: len(before.ids) + 4] == before.ids + sampled
    assert trained(tok, chat) == ["the<|end|>"] * 200
    assert chat.notes == ()


def test_tool_results_cut_off_replies_and_dropped_reasoning():
    tok = fixture()
    prompt, call = (
        tok.tokenize_messages([U("q")], tools=TOOLS),
        '<think>hm</think><call>{"name": "weather", "arguments": {}}</call><|end|>',
    )
    chat = tok.extend(prompt, tok.encode(call), [T("sun")])
    assert chat.text == f"{prompt.text}{call}\n<|turn|>tool\n<result>sun</result><|end|>\n<|turn|>assistant\n"
    assert chat.notes == ()
    longer = tok.extend(chat, tok.encode("It is <"), [U("z")])
    assert longer.text == f"{chat.text}It is <<|end|>\n<|turn|>user\nz<|end|>\n<|turn|>assistant\n"
    assert trained(tok, longer) == [call, "It is <"]
    assert "cut off" in longer.notes[0]
    assert "sampled ids were kept" in longer.notes[1]


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_required_call_is_required_only_until_it_is_made(choice):
    tok = fixture()
    prompt = tok.tokenize_request({"messages": [U("q")], "tools": TOOLS, "tool_choice": choice})
    written_call = tok.encode('<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call><|end|>')
    answer = tok.encode("Sunny<|end|>")
    assert tok.parse_response(answer, prompt=tok.extend(prompt, written_call, [T("sun")])).problems == ()
    assert tok.parse_response(answer, prompt=tok.extend(prompt, answer, [U("Try again")])).problems


@pytest.mark.parametrize(
    ("variables", "sampled"), [({}, "<think>So the"), ({"think": True}, "So the"), ({"think": True}, "")]
)
def test_reasoning_that_was_cut_off_is_closed_and_that_is_not_trained(variables, sampled):
    tok = fixture()
    prompt = tok.tokenize_messages([U("q")], variables=variables)
    chat = tok.extend(prompt, tok.encode(sampled), [U("z")])
    assert chat.text.startswith(f"{prompt.text}{sampled}</think><|end|>\n<|turn|>user\nz<|end|>")
    assert chat.ids == tok.encode(chat.text)
    assert "".join(trained(tok, chat)) == sampled
    assert chat.message_indices[chat.ids.index(tok.token_to_id("</think>"))] == 1


@pytest.mark.parametrize(
    ("model", "closing"), [("qwen3", "\n</think>\n\n<|im_end|>\n<|im_start|>user"), ("glm-4.5", "</think>\n<|user|>")]
)
def test_cut_off_reasoning_is_closed_as_the_template_closes_it(corpus, model, closing):
    tok = hfload.load(corpus / "models" / model)
    prompt = tok.tokenize_messages([U("q")])
    chat = tok.extend(prompt, tok.encode("<think>So the", add_bos=False), [U("z")])
    assert chat.text.startswith(f"{prompt.text}<think>So the{closing}")


def test_an_answer_inside_the_reasoning_is_only_given_its_stop():
    reply = "{{ '<think>' + m.reasoning_content + '</think>' if m.reasoning_content }}{{ m.content }}</result>"
    tok = with_template(CHATML.replace("{{ m.content }}", reply).replace("assistant\n", "assistant\n<think>"))
    prompt = tok.tokenize_messages([U("q")])
    for sampled, closing in (("r</result>", "<|end|>"), ("r", "</think></result><|end|>")):
        assert tok.extend(prompt, tok.encode(sampled), [U("z")]).text.startswith(prompt.text + sampled + closing)


def test_stop_on_the_next_header():
    tok = with_template(
        "{% for m in messages %}{{ '<|turn|>' if m.role == 'user' else '<|pad|>' }}{{ m.content }}{% endfor "
        "%}{{ '<|pad|>' if add_generation_prompt }}"
    )
    prompt = tok.tokenize_messages([U("q")])
    for reply, expected in (("r<|turn|>", "r<|turn|>z"), ("r", "r<|turn|>z"), ("r<|end|>", "r<|end|><|turn|>z")):
        assert tok.extend(prompt, tok.encode(reply), [U("z")]).text == f"{prompt.text}{expected}<|pad|>"


def test_needs_a_prompt_and_no_padding():
    with pytest.raises(hfload.ArgumentError, match="padding"):
        fixture().extend(fixture().tokenize_messages([U("q")]), fixture().encode("r<|end|><|pad|>"), [U("z")])
    with pytest.raises(hfload.ArgumentError, match="add_generation_prompt"):
        fixture().extend(fixture().tokenize_messages([U("q"), A("r")]), [5], [U("z")])


def test_one_padding_token_that_is_also_a_stop(tmp_path):
    settings = {"generation_config.json": {"eos_token_id": fixture().encode("<|end|><|pad|>")}}
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, settings))
    prompt = tok.tokenize_messages([U("q")])
    assert tok.extend(prompt, tok.encode("r<|pad|>"), []).text == prompt.text + "r<|pad|>"
    with pytest.raises(hfload.ArgumentError, match="padding"):
        tok.extend(prompt, tok.encode("r<|end|><|pad|>"), [])


def test_mistakes_that_would_train_the_wrong_ids():
    tok = fixture()
    prompt, reply = tok.tokenize_messages([U("q")]), tok.encode("r<|end|>")
    for sampled, new, message in (
        (prompt.ids + reply, [U("z")], "only the new ids"),
        (reply + tok.encode("\n<|turn|>user\nfake<|end|>"), [U("z")], "past the end of the turn"),
        (reply, [A("r"), U("z")], "leave it out"),
    ):
        with pytest.raises(hfload.HfloadError, match=message):
            tok.extend(prompt, sampled, new)
    prompt.ids.extend(reply)
    with pytest.raises(hfload.ArgumentError, match="ids unchanged"):
        tok.extend(prompt, reply, [U("z")])


def test_no_new_messages_ends_the_episode():
    tok = fixture()
    reply = tok.encode("r<|end|>")
    chat = tok.extend(tok.tokenize_messages([U("q")]), reply, [U("z")])
    episode, whole = tok.extend(chat, reply, []), tok.tokenize_messages([U("q"), A("r"), U("z"), A("r")])
    assert episode.ids == chat.ids + reply
    assert episode.notes == ()
    assert trained(tok, episode) == ["r<|end|>"] * 2
    assert episode.message_indices == whole.message_indices[:-1]
    assert "cut off" in tok.extend(chat, reply[:1], []).notes[0]


def test_what_has_its_ids_already_cannot_be_lost():
    only_at_first = "{% for m in messages if m.role != 'system' or messages | length < 3 %}"
    tok = with_template(CHATML.replace("{% for m in messages %}", only_at_first))
    prompt = tok.tokenize_messages([S("rules"), U("q")])
    chat = tok.extend(prompt, tok.encode("r<|end|>"), [U("z")])
    assert chat.text == f"{prompt.text}r<|end|>\n<|turn|>user\nz<|end|>\n<|turn|>assistant\n"


def test_the_chat_keeps_its_messages():
    tok = fixture()
    call_text = '<think>hm</think><call>{"name": "weather", "arguments": {"city": "Oslo"}}</call><|end|>'
    chat = tok.extend(tok.tokenize_messages([U("q")], tools=TOOLS), tok.encode(call_text), [T("sun", "own-id")])
    episode = tok.extend(chat, tok.encode("Sunny<|end|>"), [])
    reply = A("", reasoning_content="hm", tool_calls=[call({"city": "Oslo"}, "own-id")])
    assert episode.messages == [U("q"), reply, T("sun", "own-id"), A("Sunny")]


def test_bare_ids_as_the_prompt():
    tok = fixture()
    whole = tok.tokenize_messages([U("q"), A("r"), U("z <|end|>")])
    chat = tok.extend(tok.tokenize_messages([U("q")]).ids, tok.encode("r<|end|>"), [U("z <|end|>")])
    assert chat == whole
    assert chat.messages == [A("r"), U("z <|end|>")]
    assert list(dict.fromkeys(chat.message_indices)) == [-1, 0, 1]
    assert [note.kind for note in chat.notes] == ["escaped"]
