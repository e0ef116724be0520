import pytest
from support import CHATML, A, U, copy_of, trained

import hfload

IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
TEXT = {"type": "text", "text": "Hi"}
PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ PLACEHOLDER if p.type == 'image' else p.text }}{% endfor %}{% endif %}"
)
TOKENS = ["<start>", "<img>", "<stop>"]
GEMMA = {"processor_class": "Gemma3Processor", "boi_token": "<start>", "eoi_token": "<stop>", "image_seq_length": 3}


def model(folder, placeholder="<start><img><stop>", **settings):
    files = {"tokenizer_config.json": {"image_token": "<img>"}, "processor_config.json": settings}
    template = CHATML.replace("{{ m.content }}", PARTS.replace("PLACEHOLDER", repr(placeholder)))
    return hfload.load(copy_of("tokenizer-json", folder, files), chat_template=template, add_tokens=TOKENS)


@pytest.fixture(scope="module")
def tok(tmp_path_factory):
    return model(tmp_path_factory.mktemp("model"))


def image(count):
    return "<start>" + "<img>" * count + "<stop>"


def test_each_image_gets_its_tokens(tok):
    chat = tok.tokenize_messages([U([IMAGE, TEXT, IMAGE]), A("Hello"), U([IMAGE]), A("Hi")], media_tokens=[3, 2, 4])
    assert chat.text.startswith(f"<|turn|>user\n{image(3)}Hi{image(2)}<|end|>")
    assert chat.ids == tok.encode(chat.text)
    assert [tok.decode(chat.ids[start - 1 : stop + 1], include_special=True) for start, stop in chat.media_spans] == [
        image(3),
        image(2),
        image(4),
    ]
    assert [chat.message_indices[start] for start, _ in chat.media_spans] == [0, 0, 2]
    assert trained(tok, chat) == ["Hello<|end|>", "Hi<|end|>"]
    assert chat.notes == ()


def test_without_counts_a_note_says_so(tok):
    chat = tok.tokenize_messages([U([IMAGE, TEXT])])
    assert [note.kind for note in chat.notes] == ["media_not_counted"]
    assert [chat.ids[start:stop] for start, stop in chat.media_spans] == [[tok.token_to_id("<img>")]]


def test_images_count_towards_max_length_and_are_never_trained(tok):
    with pytest.raises(hfload.TooLongError):
        tok.tokenize_messages([U([IMAGE])], media_tokens=[2040], max_length=100)
    assert tok.token_to_id("<img>") not in tok.tokenize_messages([U([IMAGE])], media_tokens=[5], train_on="all").labels


def test_a_placeholder_that_the_user_types_stays_text(tok):
    chat = tok.tokenize_messages([U([{"type": "text", "text": "<img>"}, IMAGE])], media_tokens=[2])
    assert chat.ids.count(tok.token_to_id("<img>")) == 2
    assert f"user\n<img>{image(2)}" in chat.text


@pytest.mark.parametrize("side", ["left", "right"])
def test_no_cut_goes_through_an_image(tok, side):
    messages = [U([TEXT, IMAGE, TEXT, IMAGE]), A("Hello")]
    for max_length in range(2, len(tok.tokenize_messages(messages, media_tokens=[4, 4]).ids)):
        chat = tok.tokenize_messages(messages, media_tokens=[4, 4], max_length=max_length, truncation=side)
        assert max_length - len(image(4)) < len(chat.ids) <= max_length
        assert [chat.text.count(token) for token in TOKENS] == [len(chat.media_spans) * n for n in (1, 4, 1)]
        assert all(chat.ids[start:stop] == tok.encode("<img>" * 4) for start, stop in chat.media_spans)


def test_dropped_turns_take_their_images(tok):
    chat = tok.tokenize_messages(
        [U([IMAGE]), A("a"), U([IMAGE])], media_tokens=[50, 3], max_length=40, truncation="turns"
    )
    assert [stop - start for start, stop in chat.media_spans] == [3]


def test_a_rollout_with_images(tok):
    prompt = tok.tokenize_messages([U([IMAGE])], media_tokens=[3])
    chat = tok.extend(prompt, tok.encode("Hi<|end|>"), [U([TEXT, IMAGE])], media_tokens=[2])
    whole = tok.tokenize_messages([U([IMAGE]), A("Hi"), U([TEXT, IMAGE])], media_tokens=[3, 2])
    assert chat == whole
    assert chat.media_spans == whole.media_spans
    assert chat.notes == ()


def test_a_processor_that_frames_the_image_is_followed(tmp_path):
    tok = model(tmp_path, "<start>", **GEMMA)
    assert f"user\n\n\n{image(3)}\n\nHi" in tok.tokenize_messages([U([IMAGE, TEXT])], media_tokens=[3]).text
    with pytest.raises(hfload.ArgumentError, match="every image 3"):
        tok.tokenize_messages([U([IMAGE])], media_tokens=[4])


def test_a_processor_whose_tokens_no_file_names_is_followed(tmp_path):
    model(tmp_path, processor_class="MuseGlimmerProcessor")
    template = CHATML.replace("{{ m.content }}", PARTS.replace("PLACEHOLDER", "'<img>'"))
    tok = hfload.load(tmp_path, chat_template=template, add_tokens=["<img>", "<|image_start|>", "<|image_end|>"])
    assert (
        "user\n<|image_start|><img><img><|image_end|>Hi"
        in tok.tokenize_messages([U([IMAGE, TEXT])], media_tokens=[2]).text
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"image_break_token": "<stop>"},
        {"processor_class": "MllamaProcessor"},
        {"processor_class": "Qwen9VLProcessor"},
        {"processor_class": "MuseGlimmerProcessor"},  # this vocabulary lacks its tokens
        {"boi_token": "<start>"},
        GEMMA | {"do_pan_and_scan": True},
    ],
)
def test_a_processor_that_does_more_is_refused(tmp_path, settings):
    with pytest.raises(hfload.ArgumentError, match="more than repeat"):
        model(tmp_path, "<img>", **settings).tokenize_messages([U([IMAGE])], media_tokens=[3])


@pytest.mark.parametrize("counts", [[], [1, 2], [0], [1.5], 3, "3"])
def test_bad_counts(tok, counts):
    with pytest.raises(hfload.ArgumentError, match="media_tokens"):
        tok.tokenize_messages([U([IMAGE])], media_tokens=counts)


def _llava(transformers, tokenizer):
    pixels = transformers.CLIPImageProcessorPil(size={"shortest_edge": 56}, crop_size={"height": 56, "width": 56})
    return transformers.LlavaProcessor(
        pixels,
        tokenizer,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        image_token="<img>",
    )


def _qwen(transformers, tokenizer):
    class WithoutVideo(transformers.Qwen2VLProcessor):
        """Its video processor needs torchvision, and plays no part here."""

        def check_argument_for_proper_class(self, name, argument):
            return None

    return WithoutVideo(transformers.Qwen2VLImageProcessorPil(), tokenizer, None)


def _gemma(transformers, tokenizer):
    return transformers.Gemma3Processor(transformers.Gemma3ImageProcessorPil(), tokenizer, image_seq_length=3)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("make", "placeholder", "settings", "counts"),
    [
        (_llava, "<img>\n", {}, [16, 16]),  # 56 / 14 = 4 patches a side
        (_qwen, "<start><img><stop>", {}, [8, 4]),  # one token for each square of 28 pixels
        (_gemma, "<start>", GEMMA, [3, 3]),
    ],
)
def test_equals_transformers_processors(transformers5, tmp_path, make, placeholder, settings, counts):
    pytest.importorskip("torch", reason="transformers' processors need torch, which this environment lacks")
    pictures = pytest.importorskip("PIL.Image", reason="needs pillow, which this environment lacks")
    tok = model(tmp_path, placeholder, **settings)
    named = {"image_token": "<img>", "boi_token": "<start>", "eoi_token": "<stop>"}
    tokenizer = transformers5.PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "tokenizer.json"))
    tokenizer.add_tokens(TOKENS, special_tokens=True)
    for name, token in named.items():
        setattr(tokenizer, name, token)
        setattr(tokenizer, f"{name}_id", tokenizer.convert_tokens_to_ids(token))
    messages = [U([IMAGE, TEXT]), A("Hello"), U([TEXT, IMAGE])]
    images = [pictures.new("RGB", size) for size in ((112, 56), (56, 56))]
    expected = make(transformers5, tokenizer)(text=[tok.render(messages)], images=[images], add_special_tokens=False)
    assert tok.tokenize_messages(messages, media_tokens=counts).ids == list(expected["input_ids"][0])
