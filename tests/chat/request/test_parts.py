"""What is in a message's content, and above all in a tool's result."""

import base64
import json

import pytest
from support import A, T, U, calling, fixture

import hfload
from hfload.apis import read_body
from hfload.chat.rendering import templates_of
from hfload.chat.request import merge_replies

BASE64 = base64.b64encode(bytes(range(256))).decode()
TEXT = {"type": "text", "text": "sun"}


def read(*messages, **options):
    return read_body(templates_of(fixture().template), {"messages": messages}, "chat", {}, **options)


def result_of(content):
    return templates_of(fixture().template).read([U("q"), calling({}), T(content)], {}).messages[2]["content"]


@pytest.mark.parametrize(
    "kind", ["image", "image_url", "input_image", "audio_url", "input_audio", "video", "video_url"]
)
def test_media_in_a_result_stay_parts(kind):
    part = {"type": kind, "url": f"data:;base64,{BASE64}"}
    assert result_of([TEXT, part]) == [TEXT, part]
    assert result_of(part) == [part]
    request = read(U("q"), calling({}), T([TEXT, part]), text_only=True)
    assert request.messages[2]["content"].endswith("is left out here, since you cannot take it.]")
    assert [note.kind for note in request.conversation.notes] == ["media_left_out"]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ([TEXT | {"annotations": None, "_meta": {"a": 1}}], "sun"),
        ({"content": [TEXT], "isError": False, "structuredContent": {"sky": "sun"}}, "sun"),
        (
            [TEXT, {"type": "chart", "title": "Rain", "png": BASE64}],
            "sun\n[chart]\npng: [encoded data is left out here]\ntitle: Rain",
        ),
        ([{"type": "resource", "resource": {"uri": "file:///a", "text": "sun"}}], "file:///a\nsun"),
        ([{"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,c3Vu"}], "a.txt\nsun"),
        (
            [{"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": BASE64}}],
            "[A file that is not text is left out here. application/pdf]",
        ),
        # A tool's own data, whose objects happen to have a type
        ([{"type": "file", "name": "a.py"}], '[{"type": "file", "name": "a.py"}]'),
        ({"type": "image", "name": "ubuntu"}, '{"type": "image", "name": "ubuntu"}'),
        ({"content": [1, 2]}, '{"content": [1, 2]}'),
    ],
)
def test_a_result_as_text(content, text):
    assert result_of(content) == text


def test_mcps_error_flag_is_kept():
    assert "Error: sun" in fixture().render([U("q"), calling({}), T({"content": [TEXT], "isError": True})])


def test_half_a_character_from_a_model_or_a_tool_is_mended():
    chat = fixture().tokenize_request(
        {"messages": [U("q"), calling('{"a": "x\\ud83d"}', content="y\ud83d"), T("z\ud83d")]}
    )
    assert all(f"{letter}\ufffd" in chat.text for letter in "xyz")
    with pytest.raises(hfload.TokenError, match=r"messages\[0\]"):
        fixture().tokenize_request({"system": "s", "messages": [U("\ud83d")]})


def test_merge_replies():
    first = A("one", reasoning_content="hm", weight=0)
    second = calling({}, content="two") | {"reasoning_content": "so", "train": False}
    assert merge_replies([first, second]) == A(
        "one\n\ntwo", reasoning_content="hm\n\nso", tool_calls=second["tool_calls"], weight=0
    )
    with pytest.raises(hfload.MessageError, match="message 3 flags only some"):
        merge_replies([first, A("two")], "message 3")


def test_openais_image_part_in_a_result_of_json_text_is_an_image():
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BASE64}"}}
    request = read(U("q"), calling({}), T(json.dumps([TEXT, image])))
    assert request.messages[2]["content"] == [TEXT, image]
