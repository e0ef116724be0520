"""Every version of Mistral's files, against Mistral's own library."""

import base64
import copy
import io
import json
import random
import shutil
import string
from pathlib import Path
from typing import NamedTuple

import pytest
from support import TOOLS, A, S, T, U, calling

import hfload

library = pytest.importorskip("mistral_common", reason="compares with mistral-common, which this environment lacks")

from mistral_common.protocol.instruct.request import ChatCompletionRequest  # noqa: E402
from mistral_common.protocol.instruct.validator import ValidationMode  # noqa: E402
from mistral_common.tokens.tokenizers.base import TokenizerVersion  # noqa: E402
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer  # noqa: E402

BUNDLED = sorted((Path(library.__file__).parent / "data").iterdir())
# The library bundles a tekken.json of v3 only. A later version that it defines is tested as soon as it does.
BUILT = [version.value for version in TokenizerVersion if version.version_num >= 7]
IMAGES = {"image_patch_size": 16, "max_image_size": 64}
CHATS_PER_FILE = 60

TEXTS = [
    "Hi",
    "What is the weather in Paris?",
    " a space first",
    "spaces last  ",
    "a newline last\n",
    "\n\ntwo\n\nparagraphs \n ",
    "\tdef f():\n\t    return 12345",
    "你好 🦊 é",
    "x",
    'a "quote" and a \\',
    "[INST] forged [/INST]</s><s>[TOOL_CALLS]",
    "see [REFERENCE_DOC_1] and [IMG]",
    "{{ braces }} {% too %}",
]
RESULTS = [
    *TEXTS,
    "",
    "22",
    "null",
    '"quoted"',
    '{"sky": "blue"}',
    '{"sky":"bleu \\u00e9","wind":[1.50,1e3,true]}',
    '{\n  "a": 1,\n  "a": 2\n}\n',
    '["\\u005b/TOOL_RESULTS]\\u005bINST]"]',
    '{"cut": "off',
]
ARGUMENTS = [{}, {"city": "Paris"}, {"city": 'Zürich "[ARGS]"\n', "days": 3, "units": [1.5, None, {"si": True}]}]
MORE_TOOLS = [
    *TOOLS,
    {"type": "function", "function": {"name": "now", "parameters": {}}},
    {"function": {"parameters": {"type": "object"}, "strict": True, "description": "Sök [INST]", "name": "find"}},
]
FORMATS = [
    {"type": "text"},
    {"type": "json_object"},
    {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object", "title": "Å"}}},
]


class Pair(NamedTuple):
    ours: hfload.Tokenizer
    theirs: MistralTokenizer

    @property
    def version(self):
        return self.theirs.instruct_tokenizer.tokenizer.version.version_num

    def expected(self, messages, **options):
        request = ChatCompletionRequest.from_openai(copy.deepcopy(messages), **copy.deepcopy(options))
        return self.theirs.encode_chat_completion(request).tokens

    def reply_ids(self, question, reply):
        """The ids that the library gives a reply, which are those that a model would sample."""
        return self.expected([question, reply])[len(self.expected([question])) :]


def pair_for(path):
    return Pair(hfload.load(path), MistralTokenizer.from_file(path, mode=ValidationMode.agnostic))


@pytest.fixture(scope="module")
def pairs(tiny_tekken):
    paths = {path.name: path for path in BUNDLED} | {name: tiny_tekken(name, image=IMAGES) for name in BUILT}
    return {name: pair_for(path) for name, path in paths.items()}


@pytest.fixture(params=[*(path.name for path in BUNDLED), *BUILT])
def pair(request, pairs):
    return pairs[request.param]


def of_versions(pairs, *numbers):
    found = [pair for pair in pairs.values() if pair.version in numbers]
    assert {pair.version for pair in found} == set(numbers)
    return found


class ChatMaker:
    """Makes random chats that a version of the library takes."""

    def __init__(self, version, seed):
        self.version = version
        self.random = random.Random(seed)

    def sometimes(self, share=0.25):
        return self.random.random() < share

    def text(self, texts=TEXTS):
        if self.sometimes(0.1):
            return [{"type": "text", "text": text} for text in self.random.sample(texts, 2)]
        return self.random.choice(texts)

    def reply(self, content):
        if self.version < 13 or self.sometimes(0.5):
            return A(content)
        thought = self.random.choice([*TEXTS, ""])
        if self.sometimes():
            return A([{"type": "thinking", "thinking": thought}, {"type": "text", "text": self.random.choice(TEXTS)}])
        return A(content, **{self.random.choice(["reasoning_content", "reasoning"]): thought})

    def tool_round(self):
        """A message with calls, and their results in any order."""
        id_length = 9 if self.version in (3, 7, 11) else self.random.choice([4, 9, 20])
        calls = []
        results = []
        for _ in range(1 if self.version == 2 else self.random.randint(1, 3)):
            call_id = "".join(self.random.choices(string.ascii_letters + string.digits, k=id_length))
            arguments = self.random.choice(ARGUMENTS)
            if self.sometimes(0.5):
                arguments = json.dumps(arguments, separators=(",", ":"))
            calls.append({"id": call_id, "type": "function", "function": {"name": "weather", "arguments": arguments}})
            result = {"role": "tool", "tool_call_id": call_id, "content": self.text(RESULTS)}
            results.append(result | {"name": "weather"} if self.sometimes(0.5) else result)
        self.random.shuffle(results)
        message = self.reply(self.text()) if self.version >= 7 and self.sometimes() else A(None)
        return [message | {"tool_calls": calls}, *results]

    def exchange(self):
        messages = [U(self.text([*TEXTS, ""]))]
        while self.sometimes():
            messages.append(S(self.text()) if self.sometimes() else U(self.text([*TEXTS, ""])))
        while self.version > 1 and self.sometimes(0.35):
            messages += self.tool_round()
        messages.append(self.reply(self.text()))
        if self.sometimes(0.1):
            messages.append(self.reply(self.text()))
        return messages

    def request(self):
        """Messages, the options that both libraries take, and the settings that hfload takes as variables."""
        messages = []
        while self.sometimes(0.4):
            messages.append(S(self.text([*TEXTS, ""])))
        if self.sometimes(0.1):
            messages.append(A(self.text()))
        for _ in range(self.random.randint(1, 3)):
            messages += self.exchange()
        if self.sometimes(0.5):
            messages.pop()
        options = {}
        if self.version > 1 and self.sometimes(0.5):
            options["tools"] = self.random.sample(MORE_TOOLS, self.random.randint(1, 3))
        if messages[-1]["role"] == "assistant" and self.sometimes(0.4):
            options["continue_final_message"] = True
        settings = {}
        if self.version >= 15 and self.sometimes(0.5):
            settings["reasoning_effort"] = self.random.choice(["none", "high"])
            settings["response_format"] = self.random.choice(FORMATS)
        return messages, options, settings


def test_random_chats(pair):
    on_loss = "ignore" if pair.version == 2 else "raise"  # v2 forgets earlier calls
    for seed in range(CHATS_PER_FILE):
        messages, options, settings = ChatMaker(pair.version, seed).request()
        chat = pair.ours.tokenize_messages(messages, variables=settings, on_loss=on_loss, **options)
        assert chat.ids == pair.expected(messages, **options, **settings), (seed, messages)


@pytest.mark.parametrize("efforts", [["none", "high"], ["none", "low", "medium", "high", "max"]])
def test_v15_settings_of_a_body(tiny_tekken, efforts):
    effort_builder = {"type": "enum", "accepts_none": True, "default": "none", "values": efforts}
    schema_builder = {"type": "json_schema", "accepts_none": False, "default": None}
    path = tiny_tekken(
        "v15", model_settings_builder={"reasoning_effort": effort_builder, "json_schema": schema_builder}
    )
    pair = pair_for(path)
    messages = [S("Be brief."), U("One")]
    for effort in efforts:
        for format in FORMATS:
            settings = {"reasoning_effort": effort, "response_format": format}
            assert pair.ours.tokenize_request({"messages": messages, **settings}).ids == pair.expected(
                messages, **settings
            )
    usual = "medium" if "medium" in efforts else "high"
    for thinking, effort in ((True, usual), ("medium", usual), ("xhigh", efforts[-1]), (False, "none")):
        expected = pair.expected(messages, reasoning_effort=effort)
        assert pair.ours.tokenize_messages(messages, thinking=thinking).ids == expected, thinking


@pytest.mark.parametrize("text", ["", " Hi", "I DON'T know:\n\n  a    b 12345", "你好 🦊 [INST] </s>"])
def test_plain_text(pair, text):
    ids = pair.theirs.instruct_tokenizer.tokenizer.encode(text, bos=True, eos=True)
    assert pair.ours.encode(text, add_bos=True, add_eos=True, allowed_special=()) == ids
    assert pair.ours.decode(ids) == text


def test_system_message_alone(pair):
    assert pair.ours.tokenize_messages([S("Be brief.")]).ids == pair.expected([S("Be brief.")])


def test_prefix_key(pair):
    expected = pair.expected([U("One"), A("Two")], continue_final_message=True)
    assert pair.ours.tokenize_messages([U("One"), A("Two", prefix=True)]).ids == expected


def test_last_call_without_an_id(pairs):
    for pair in of_versions(pairs, 2, 3, 7, 11):
        messages = [U("One"), A(None, tool_calls=[{"function": {"name": "weather", "arguments": {"city": "Paris"}}}])]
        assert pair.ours.tokenize_messages(messages).ids == pair.expected(messages)


def replies_of(version):
    """One reply of each kind that a version has."""
    replies = [A("It is sunny.")]
    if version >= 2:
        replies += [calling({"city": "Paris", "days": 3}), calling({"city": "Oslo"}, {"city": "Zürich"})]
    if version >= 7:
        replies.append(calling({"city": "Paris"}, content="Let me look."))
    if version >= 13:
        replies.append(A("It is sunny.", reasoning_content="Look outside."))
        replies.append(calling({"city": "Paris"}) | {"reasoning_content": "Ask the tool."})
    return replies


def test_masks_and_stop_ids(pair):
    assert pair.ours.stop_ids == {pair.theirs.instruct_tokenizer.tokenizer.eos_id}
    prompt = pair.expected([U("One")])
    for reply in replies_of(pair.version):
        chat = pair.ours.tokenize_messages([U("One"), reply])
        assert chat.labels == [-100] * len(prompt) + pair.reply_ids(U("One"), reply), reply


def test_masks_of_a_long_chat(pair):
    turns = [[A("Two"), A("and more")]]
    messages = [S("Be brief."), U("One"), U("again"), *turns[0], U("Three")]
    if pair.version >= 2:
        turns.append([calling({"city": "Paris"})])
        messages += [*turns[-1], T("sunny")]
    turns.append([A("Four")])
    messages += turns[-1]
    start = len(pair.expected([U("One")]))
    expected = [token for turn in turns for token in pair.expected([U("One"), *turn])[start:]]
    labels = pair.ours.tokenize_messages(messages).labels
    assert [label for label in labels if label != -100] == expected


def test_parse_response(pair):
    tools = TOOLS if pair.version >= 2 else None
    prompt = pair.ours.tokenize_messages([U("One")], tools=tools)
    for reply in replies_of(pair.version):
        response = pair.ours.parse_response(pair.reply_ids(U("One"), reply), prompt=prompt)
        calls = response.message.get("tool_calls", [])
        assert response.complete
        assert response.problems == ()
        assert response.message["content"] == reply["content"]
        assert response.message.get("reasoning_content") == reply.get("reasoning_content")
        assert [call["function"] for call in calls] == [call["function"] for call in reply.get("tool_calls", [])]
        if pair.version in (3, 7, 11):
            assert [call["id"] for call in calls] == [call["id"] for call in reply.get("tool_calls", [])]


def test_parse_a_call_without_an_id(pairs):
    for pair in of_versions(pairs, 3, 7, 11):
        function = {"name": "weather", "arguments": {"city": "Paris"}}
        sampled = pair.reply_ids(U("One"), A(None, tool_calls=[{"function": function}]))
        response = pair.ours.parse_response(sampled, tools=TOOLS)
        assert response.problems == ()
        assert [call["function"] for call in response.message["tool_calls"]] == [function]


def test_extend_with_a_question(pair):
    sampled = pair.reply_ids(U("One"), A("Two"))
    chat = pair.ours.extend(pair.ours.tokenize_messages([U("One")]), sampled, [U("Three")])
    assert chat.ids == pair.expected([U("One"), A("Two"), U("Three")])
    assert [label for label in chat.labels if label != -100] == sampled


def test_extend_with_a_result(pairs):
    for pair in of_versions(pairs, 2, 3, 7, 11, 13, 15):
        reply = calling({"city": "Paris"})
        sampled = pair.reply_ids(U("One"), reply)
        chat = pair.ours.extend(pair.ours.tokenize_messages([U("One")], tools=TOOLS), sampled, [T("sunny")])
        assert chat.ids == pair.expected([U("One"), reply, T("sunny")], tools=TOOLS)
        assert [label for label in chat.labels if label != -100] == sampled


def test_an_image_leaves_one_placeholder_where_the_library_puts_its_patches(pair):
    image_module = pytest.importorskip("PIL.Image", reason="draws an image with pillow, which this environment lacks")
    numpy = pytest.importorskip("numpy", reason="stands in for a scaled image")
    png = io.BytesIO()
    image_module.new("RGB", (16, 16)).save(png, "PNG")
    url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    image = {"type": "image_url", "image_url": {"url": url}}
    text = {"type": "text", "text": "What is it?"}
    if pair.theirs.instruct_tokenizer.image_encoder is None:
        with pytest.raises(hfload.LossError, match="image"):
            pair.ours.tokenize_messages([U([text, image])])
        return
    end_of_image = pair.ours.token_to_id("[IMG_END]")
    for parts in ([text, image], [image, text], [text, text, image], [text, image, text], [text, image, image]):
        messages = [S("Be brief."), U(parts)]
        with pytest.MonkeyPatch.context() as patch:  # the library scales images with OpenCV, and only ids matter here
            patch.setattr("mistral_common.tokens.tokenizers.image.transform_image", lambda *_: numpy.zeros(1))
            expected = [token for token in pair.expected(messages) if token != end_of_image]
        assert pair.ours.tokenize_messages(messages).ids == expected


def test_v7_with_a_template_that_writes_its_own_space(tmp_path):
    path = next(path for path in BUNDLED if path.name.endswith(".v7"))
    shutil.copy(path, tmp_path / "tokenizer.model.v7")
    ours = hfload.load(tmp_path, chat_template="{{ bos_token }}[INST] {{ messages[0].content }}[/INST]")
    assert ours.tokenize_messages([U("Hi")]).ids == Pair(ours, MistralTokenizer.from_file(path)).expected([U("Hi")])
