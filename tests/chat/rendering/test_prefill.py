import pytest
from support import CHATML, A, S, U, fixture, with_template

import hfload


@pytest.mark.parametrize(
    ("model", "prefill", "variables", "ending"),
    [
        ("tokenizer-json", "It is ", {}, "assistant\nIt is "),
        ("tokenizer-json", "", {}, "assistant\n"),
        ("sentencepiece", "It is ", {}, "[/INST] It is"),
        ("tokenizer-json", "<think>So</think>It", {}, "assistant\n<think>So</think>It"),
        ("tokenizer-json", "<think>So", {"think": True}, "assistant\n<think>So"),
    ],
)
def test_prefill(model, prefill, variables, ending):
    assert (
        fixture(model)
        .tokenize_messages([U("q"), A(prefill)], continue_final_message=True, variables=variables)
        .text.endswith(ending)
    )


@pytest.mark.parametrize("flag", ["prefix", "partial"])
def test_a_flag_on_the_last_reply_continues_it(flag):
    assert fixture().render([U("q"), A("It is", **{flag: True})]).endswith("assistant\nIt is")
    assert fixture().render([U("q"), A("It is", **{flag: False})]).endswith("It is<|end|>\n")


DROPS_REASONING = CHATML.replace("{{ m.content }}", "{{ m.content.split('</think>')[-1] }}")


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (None, "assistant\n<think>Hm, so"),
        (DROPS_REASONING, "assistant\n<think>Hm, so"),
        (DROPS_REASONING.replace("assistant\n", "assistant\n<think>\n"), "assistant\n<think>\nHm, so"),
    ],
)
def test_reasoning_is_continued(template, ending):
    tok = with_template(template)
    reply = A("", reasoning_content="Hm, so")
    chat = tok.tokenize_messages([U("q"), reply], continue_final_message="reasoning_content")
    assert chat.text == f"<|turn|>user\nq<|end|>\n<|turn|>{ending}"
    assert tok.render([U("q"), reply | {"prefix": True}]) == chat.text
    message = tok.parse_response(tok.encode(" yes</think>Hi<|end|>"), prompt=chat).message
    assert message == {"role": "assistant", "content": "Hi", "reasoning_content": "Hm, so yes"}


def test_reasoning_that_cannot_be_continued():
    with pytest.raises(hfload.MessageError, match="no content"):
        fixture().render([U("q"), A("r", reasoning_content="Hm")], continue_final_message="reasoning_content")
    with pytest.raises(hfload.TemplateError, match="cannot be continued"):
        with_template(CHATML).render(
            [U("q"), A("", reasoning_content="Hm")], continue_final_message="reasoning_content"
        )


def test_a_users_message_stays_the_users():
    text = fixture().render([S("s"), U("<think> is a tag")], continue_final_message=True)
    assert text.endswith("<|turn|>user\n<think> is a tag")


def test_an_image_after_the_text_is_not_cut_off():
    with pytest.raises(hfload.MessageError, match="ends in media"):
        fixture().render([U([{"type": "text", "text": "See"}, {"type": "image"}])], continue_final_message=True)
