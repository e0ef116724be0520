"""A reply that a client sends back is known, and the next prompt goes on from the ids that were sampled."""

import gc
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_clients import APIS, OSLO, request, sent_back
from support import CHATML, TOOLS, A, S, U, fixture, trained, with_template

import hfload

tok = fixture()
THOUGHT_AND_CALL = f"<think>Hm</think>Let me see.{OSLO}<|end|>"


def oddly(text, tok=tok):
    """Ids that no encoder would give: with "the" and "Let" in single letters, and with spaces in the JSON."""
    pieces = text.replace('"Oslo"}', '"Oslo" }').replace("the", "t\0h\0e").replace("Let", "L\0e\0t").split("\0")
    return [id for piece in pieces for id in tok.encode(piece, continuation=True)]


def play(rollouts, body, ids, api="chat"):
    chat = rollouts.tokenize_request(body, api=api)
    answer = rollouts.answer(chat)
    answer.push(ids)
    answer.finish()
    return chat, answer.body


def labelled(chat):
    return [label for label in chat.labels if label != -100]


def after_one_call(reply=THOUGHT_AND_CALL, rollouts=None):
    """The rollouts, the ids through the reply, and the request that sends it back."""
    rollouts = rollouts or hfload.Rollouts(tok)
    chat, answer = play(rollouts, request("chat"), oddly(reply))
    return rollouts, chat.ids + oddly(reply), sent_back("chat", request("chat"), answer, "sun")


def starts_afresh(rollouts, body):
    chat = rollouts.tokenize_request(body)
    return chat.ids == tok.tokenize_request(body).ids and not any(chat.loss_mask)


@pytest.mark.parametrize("api", APIS)
def test_a_long_tool_loop_equals_extend(api):
    rollouts, body = hfload.Rollouts(tok), request(api)
    expected = tok.tokenize_request(body, api=api)
    for round_ in range(12):
        ids = oddly(THOUGHT_AND_CALL if round_ % 3 else f"{OSLO}{OSLO.replace('Oslo', 'Rome')}<|end|>")
        chat, answer = play(rollouts, body, ids, api)
        assert (chat.ids, chat.text, chat.message_indices) == (expected.ids, expected.text, expected.message_indices)
        assert len(labelled(chat)) == 0 if round_ == 0 else chat.labels == expected.labels
        body = sent_back(api, body, answer, f"<|end|>{round_}")
        results = [{"role": "tool", "content": f"<|end|>{round_}"}] * (1 if round_ % 3 else 2)
        expected = tok.extend(expected, ids, results)
    assert rollouts.tokenize_request(body, api=api).messages == tok.tokenize_request(body, api=api).messages


def other_call_id(reply, result):
    reply["tool_calls"][0]["id"] = result["tool_call_id"] = "call_0"


def reasoning_in_the_text(tag):
    return lambda reply, result: reply.update(content=f"<{tag}>{reply.pop('reasoning_content')}</{tag}>\nLet me see.")


RESPELLINGS = {
    "reasoning in the text": reasoning_in_the_text("think"),
    "reasoning in other tags": reasoning_in_the_text("thinking"),
    "no reasoning": lambda reply, result: reply.pop("reasoning_content"),
    "reasoning renamed": lambda reply, result: reply.update(reasoning=reply.pop("reasoning_content") + "\n"),
    "text in parts": lambda reply, result: reply.update(content=[{"type": "text", "text": "Let me see.\n"}]),
    "arguments": lambda reply, result: reply["tool_calls"][0]["function"].update(
        arguments='{"days":1,"city":"\\u00c5"}'
    ),
    "an SDK's fields": lambda reply, result: reply.update(refusal=None, annotations=[], function_call=None),
    "call id": other_call_id,
}


@pytest.mark.parametrize("respell", RESPELLINGS.values(), ids=RESPELLINGS)
def test_a_reply_is_known_however_it_is_respelled(respell):
    reply = THOUGHT_AND_CALL.replace('"Oslo"', '"Å", "days": 1.0')
    rollouts, through_reply, body = after_one_call(reply)
    respell(*body["messages"][1:])
    chat = rollouts.tokenize_request(body)
    assert chat.ids == through_reply + tok.encode("\n<|turn|>tool\n<result>sun</result><|end|>\n<|turn|>assistant\n")
    assert labelled(chat) == oddly(reply)


@pytest.mark.parametrize(
    ("arguments", "is_known"),
    [({}, True), ({"days": 1, "unit": None}, True), ({"days": 2}, False), ({"days": None}, False)],
)
def test_a_client_may_fill_in_defaults_and_leave_out_nulls(arguments, is_known):
    properties = {"city": {"type": "string"}, "days": {"default": 1}, "unit": True, "hour": {}}
    body = request("anthropic", tools=[{"name": "weather", "input_schema": {"properties": properties}}])
    ids = oddly(THOUGHT_AND_CALL.replace('"Oslo"', '"Oslo", "hour": null'))
    rollouts = hfload.Rollouts(tok)
    body = sent_back("anthropic", body, play(rollouts, body, ids, "anthropic")[1], "sun")
    body["messages"][1]["content"][-1]["input"] = {"city": "Oslo", **arguments}
    assert labelled(rollouts.tokenize_request(body, api="anthropic")) == (ids if is_known else [])


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "reply",
    [f"Let me.{OSLO}And then.<|end|>", "Let me." + OSLO[:-15], f"<think>a</think>{OSLO}<think>b</think>{OSLO}<|end|>"],
)
def test_a_reply_in_several_parts_is_known(api, reply):
    rollouts = hfload.Rollouts(tok)
    _, answer = play(rollouts, request(api), oddly(reply), api)
    assert labelled(rollouts.tokenize_request(sent_back(api, request(api), answer, "sun"), api=api)) == oddly(reply)


EDITS = {
    "question": lambda body: body["messages"][0].update(content="Rain?"),
    "text": lambda body: body["messages"][1].update(content="Let me look."),
    "a tag left open": lambda body: body["messages"][1].update(content="<think>Let me see."),
    "reasoning": lambda body: body["messages"][1].update(reasoning_content="Ah"),
    "arguments": lambda body: body["messages"][1]["tool_calls"][0]["function"].update(arguments='{"city": "Rome"}'),
    "system text": lambda body: body["messages"].insert(0, S("Be brief")),
    "tools": lambda body: body.update(tools=[*TOOLS, {"type": "function", "function": {"name": "time"}}]),
    "variables": lambda body: body.update(chat_template_kwargs={"think": True}),
    "a reply of the client's": lambda body: body["messages"].extend([A("Sunny"), U("Thanks")]),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_history_starts_afresh_and_trains_nothing(edit):
    rollouts, _, body = after_one_call()
    assert not starts_afresh(rollouts, body)
    edit(body)
    assert starts_afresh(rollouts, body)


def test_an_edited_result_ends_the_rollout_and_another_begins():
    rollouts, _, body = after_one_call()
    body = sent_back("chat", body, play(rollouts, body, oddly(THOUGHT_AND_CALL))[1], "rain")
    body["messages"][2]["content"] = "[cleared]"
    assert starts_afresh(rollouts, body)
    body = sent_back("chat", body, play(rollouts, body, oddly(THOUGHT_AND_CALL))[1], "snow")
    assert labelled(rollouts.tokenize_request(body)) == oddly(THOUGHT_AND_CALL)


def test_a_users_turn_starts_afresh_only_where_the_template_drops_reasoning():
    rollouts, _, body = after_one_call("<think>Hm</think>the end<|end|>")
    assert starts_afresh(rollouts, body)
    rollouts, _, body = after_one_call("the end<|end|>")
    assert labelled(rollouts.tokenize_request(body)) == oddly("the end<|end|>")

    thinking = "{{ '<think>' + m.reasoning_content + '</think>' if m.reasoning_content }}{{ m.content }}"
    rollouts = hfload.Rollouts(with_template(CHATML.replace("{{ m.content }}", thinking)))
    play(rollouts, {"messages": [U("Hi")]}, oddly("<think>Hm</think>the end<|end|>"))
    chat = rollouts.tokenize_request({"messages": [U("Hi"), A("the end"), U("Bye")]})
    assert trained(tok, chat) == ["<think>Hm</think>the end<|end|>"]


def test_samples_of_one_prompt_are_told_apart():
    rollouts = hfload.Rollouts(tok)
    replies = [f"<think>{thought}</think>{OSLO}<|end|>" for thought in ("Hm", "Ah", "So")]
    bodies = [after_one_call(reply, rollouts)[2] for reply in replies]
    for body, reply in zip(bodies, replies, strict=True):
        del body["messages"][1]["reasoning_content"]
        assert labelled(rollouts.tokenize_request(body)) == oddly(reply)
    other_call_id(*body["messages"][1:])
    assert starts_afresh(rollouts, body)  # it could be any of the three


def test_a_retry_and_a_branch_go_on_from_the_same_reply():
    rollouts, through_reply, body = after_one_call()
    first, _ = play(rollouts, body, oddly("the sun<|end|>"))
    assert rollouts.tokenize_request(body) == first
    body["messages"][-1]["content"] = "rain"
    assert rollouts.tokenize_request(body).ids[: len(through_reply)] == through_reply


def test_callers_share_nothing():
    rollouts = hfload.Rollouts(tok)
    _, _, body = after_one_call(rollouts=rollouts.for_caller("Ada"))
    assert not starts_afresh(rollouts.for_caller("Ada"), body)
    assert starts_afresh(rollouts.for_caller("Bob"), body)
    assert starts_afresh(rollouts, body)


def test_only_a_finished_answer_is_remembered():
    rollouts = hfload.Rollouts(tok)
    body = {"messages": [U("Hi"), A("the end"), U("Bye")]}
    answer = rollouts.answer(rollouts.tokenize_request({"messages": [U("Hi")]}))
    answer.push(oddly("the end<|end|>"))
    assert starts_afresh(rollouts, body)
    answer.fail(TimeoutError())
    answer.finish()
    assert starts_afresh(rollouts, body)


def test_ids_that_were_put_in_are_kept_and_not_trained():
    rollouts = hfload.Rollouts(tok)
    answer = rollouts.answer(rollouts.tokenize_request(request("chat")))
    answer.push(tok.encode("<think>Hm"))
    answer.push(tok.encode("</think>"), sampled=False)
    answer.push(tok.encode(OSLO + "<|end|>"))
    answer.finish()
    chat = rollouts.tokenize_request(sent_back("chat", request("chat"), answer.body, "sun"))
    assert "<think>Hm</think><call>" in chat.text
    assert trained(tok, chat) == ["<think>Hm", OSLO + "<|end|>"]


def test_prefills():
    rollouts = hfload.Rollouts(tok)
    play(rollouts, {"max_tokens": 99, "messages": [U("Who?"), A("It is")]}, oddly(" the fox<|end|>"), "anthropic")
    messages = [U("Who?"), A("It is the fox"), U("Where?"), A("In")]
    chat, _ = play(rollouts, {"max_tokens": 99, "messages": messages}, oddly(" the den<|end|>"), "anthropic")
    assert chat.text.endswith("Where?<|end|>\n<|turn|>assistant\nIn")
    episode = rollouts.tokenize_request({"messages": [*messages[:3], A("In the den")]}, add_generation_prompt=False)
    assert episode.ids == chat.ids + oddly(" the den<|end|>")
    assert labelled(episode) == oddly(" the fox<|end|> the den<|end|>")


def test_max_length_holds_in_later_rounds():
    rollouts, through_reply, body = after_one_call()
    with pytest.raises(hfload.TooLongError):
        rollouts.tokenize_request(body, max_length=len(through_reply))


def test_a_result_gets_the_id_that_the_model_gave_its_call(corpus):
    mistral = hfload.load(corpus / "models/mistral-7b-instruct-v0.3")
    written = '[TOOL_CALLS] [{"name": "weather", "arguments": {"city": "Oslo"}, "id": "OWN"}]</s>'
    rollouts = hfload.Rollouts(mistral)
    ids = ("first1234", "second123")  # two samples that differ in nothing else
    answers = [
        play(rollouts, request("chat"), mistral.encode(written.replace("OWN", id), add_bos=False))[1] for id in ids
    ]
    for id, answer in zip(ids, answers, strict=True):
        assert rollouts.tokenize_request(sent_back("chat", request("chat"), answer, "sun")).text.count(id) == 2


def test_memory_is_bounded_and_the_newest_rollouts_stay():
    limit = 100_000
    rollouts = hfload.Rollouts(tok, max_bytes=limit)
    _, _, kept = after_one_call(rollouts=rollouts)
    bodies = []
    tracemalloc.start()
    for number in range(80):
        body = request("chat", f"{number} " * 100)
        bodies.append(json.dumps(sent_back("chat", body, play(rollouts, body, oddly(THOUGHT_AND_CALL))[1], "sun")))
        rollouts.tokenize_request(kept)
    assert [starts_afresh(rollouts, body) for body in (json.loads(bodies[0]), json.loads(bodies[-1]), kept)] == [
        True,
        False,
        False,
    ]
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    del rollouts
    gc.collect()
    held -= tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert limit / 2 < held <= limit


def test_threads():
    rollouts = hfload.Rollouts(tok)

    def rollout(number):
        body, sampled = request("chat"), []
        for _ in range(4):
            ids = oddly(f"<think>{number}</think>{OSLO}<|end|>")
            body = sent_back("chat", body, play(rollouts, body, ids)[1], "sun")
            sampled += ids
        return labelled(rollouts.tokenize_request(body)) == sampled

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(rollout, range(16)))


def test_mistakes():
    with pytest.raises(hfload.ArgumentError, match="max_bytes"):
        hfload.Rollouts(tok, max_bytes=-1)
    with pytest.raises(hfload.ArgumentError, match=r"hfload\.load"):
        hfload.Rollouts("a/model")
