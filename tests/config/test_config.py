import pytest
from support import FIXTURES, TOOLS, U, copy_of, fixture, write

import hfload
from hfload.config import ABSENT, AddedToken, PartialConfig, readers, resolve

TOKENIZER = "tokenizer_config.json"
MAP = "special_tokens_map.json"


def prints(word):
    return word + " {{ messages[0].content }}"


def test_absent_differs_from_null_and_minus_one(tmp_path):
    write(tmp_path, {"config.json": {"bos_token_id": None, "pad_token_id": -1}, TOKENIZER: {"bos_token": None}})
    model = readers.read_model_config(tmp_path / "config.json")
    tokenizer = readers.read_tokenizer_config(tmp_path / TOKENIZER)
    assert model.bos_token_id is None
    assert model.pad_token_id == -1
    assert model.eos_token_id is ABSENT
    assert tokenizer.bos_token is None
    assert tokenizer.eos_token is ABSENT


@pytest.mark.parametrize(("decoder", "winner", "loser"), [(ABSENT, MAP, TOKENIZER), ((), TOKENIZER, MAP)])
def test_the_two_token_files_rank_as_in_transformers(decoder, winner, loser):
    config = resolve(
        [
            PartialConfig(file=TOKENIZER, eos_token=TOKENIZER, added_tokens=decoder),
            PartialConfig(file=MAP, eos_token=MAP),
        ]
    )
    assert config.eos_token == winner
    assert config.origin("eos_token") == winner
    assert config.settings["eos_token"].conflicts == ((loser, loser),)


def test_null_token_suppresses_ids_and_defaults():
    model = PartialConfig(file="config.json", bos_token_id=1, eos_token_id=(7,), model_type="llama")
    config = resolve([model, PartialConfig(file=TOKENIZER, bos_token=None, added_tokens=(AddedToken("<e>", 7),))])
    assert config.bos_token is None
    assert config.eos_token == "<e>"
    assert config.unk_token == "<unk>"
    assert config.origin("eos_token") == "config.json"
    assert config.origin("unk_token") == "class default"


def test_nested_ids_and_both_forms_of_extra_tokens(tmp_path):
    write(tmp_path, {"config.json": {"thinker_config": {"text_config": {"eos_token_id": [4, 5], "vocab_size": 9}}}})
    write(
        tmp_path,
        {TOKENIZER: {"extra_special_tokens": ["<repo>"]}, MAP: {"extra_special_tokens": {"image_token": "<img>"}}},
    )
    config = hfload.read_config(tmp_path)
    assert config.eos_token_ids == (4, 5)
    assert config.vocab_size == 9
    assert config.other_tokens == {"image_token": "<img>"}
    assert {token.content for token in config.special_tokens} == {"<repo>", "<img>"}


def test_template_precedence_and_losers_stay_selectable(tmp_path):
    names = ["chat_template.jinja", "chat_template.json", "processor_config.json", TOKENIZER]
    write(
        tmp_path, {name: {"chat_template": prints(name)} if name.endswith("json") else prints(name) for name in names}
    )
    assert hfload.load_template(tmp_path, chat_template=prints("mine")).render([U("x")]) == "mine x"
    for index, name in enumerate(names):
        template = hfload.load_template(tmp_path)
        assert template.render([U("x")]) == f"{name} x"
        assert hfload.read_config(tmp_path).origin("chat_template") == name
        for loser in names[index + 1 :]:
            assert template.render([U("x")], template=loser) == f"{loser} x"
        (tmp_path / name).unlink()


@pytest.mark.parametrize("as_files", [False, True])
def test_named_templates(tmp_path, as_files):
    texts = {"default": prints("plain"), "tool_use": prints("{{ tools[0].function.name }}")}
    listed = {TOKENIZER: {"chat_template": [{"name": name, "template": text} for name, text in texts.items()]}}
    files = {"chat_template.jinja": texts["default"], "additional_chat_templates/tool_use.jinja": texts["tool_use"]}
    template = hfload.load_template(write(tmp_path, files if as_files else listed))
    assert template.render([U("x")]) == "plain x"
    assert template.render([U("x")], tools=TOOLS) == "weather x"
    with pytest.raises(hfload.TemplateError, match=r"did you mean 'tool_use'.*default"):
        template.render([U("x")], template="tooluse")


def test_a_losing_template_serves_tools_that_only_it_takes(tmp_path):
    write(
        tmp_path,
        {
            "chat_template.json": {"chat_template": prints("won")},
            TOKENIZER: {"chat_template": prints("{{ tools | tojson }}")},
        },
    )
    assert "weather" in hfload.load_template(tmp_path).render([U("x")], tools=TOOLS)
    copy_of("tokenizer-json", tmp_path, {"chat_template.jinja": None, TOKENIZER: {"chat_template": "{{ 1 }}"}})
    assert hfload.AutoTokenizer.from_pretrained(tmp_path).chat_template == "{{ 1 }}"


def test_openvino_prefers_the_original_and_says_when_it_cannot(tmp_path):
    tok = fixture("openvino")
    assert tok.config.eos_token == "<|end|>"
    assert tok.config.origin("eos_token") == "openvino_tokenizer.xml"
    assert tok.notes == ()
    assert tok.render([U("x")]).startswith("<|turn|>user\nx")
    assert tok.render([U("x")], template="simplified") == "<|turn|>user: x<|end|>"
    broken = hfload.load(copy_of("openvino", tmp_path, {"chat_template.jinja": "{% if %}"}))
    assert broken.render([U("x")]) == "<|turn|>user: x<|end|>"
    assert "simplified" in broken.notes[0]


def test_load_template_opens_the_vocabulary_only_for_a_token_known_by_id(tmp_path):
    copy_of("openvino", tmp_path, {"chat_template.jinja": prints("{{ eos_token }}")})
    assert hfload.load_template(tmp_path).render([U("x")]) == "<|end|> x"
    write(tmp_path, {"chat_template.jinja": prints("none"), "tokenizer.json": "broken"})
    assert hfload.load_template(tmp_path).render([U("x")]) == "none x"


def test_callers_tokens():
    folder = FIXTURES / "tokenizer-json"
    assert hfload.load(folder, special_tokens={"eos": "<|pad|>"}).config.origin("eos_token") == "caller"
    with pytest.raises(hfload.ArgumentError, match=r"did you mean '<\|end\|>'"):
        hfload.load(folder, special_tokens={"eos": "<|ned|>"})
    with pytest.raises(hfload.TemplateError, match="not Jinja text"):
        hfload.load(folder, chat_template="my_template.jinja")


@pytest.mark.parametrize(
    ("settings", "length"),
    [({"max_len": 512}, 512), ({"max_len": 512, "model_max_length": 64}, 64), ({"max_len": 1e30}, None)],
)
def test_max_len_is_the_old_name_of_model_max_length(tmp_path, settings, length):
    assert hfload.read_config(write(tmp_path, {TOKENIZER: settings})).model_max_length == length


def test_values_as_people_type_them(tmp_path):
    config = hfload.read_config(write(tmp_path, {TOKENIZER: {"padding_side": " Left", "model_max_length": "4096"}}))
    assert config.padding_side == "left"
    assert config.model_max_length == 4096


def test_what_only_some_classes_take_is_kept(tmp_path):
    options = {"extra_ids": 100, "src_lang": None, "never_split": ["a-b"], "response_template": {"a": [1]}}
    others = {"legacy": True, "eos_token": "<e>", "image_token": "<i>", "chat_template": "{{ 1 }}"}
    others |= {"added_tokens_decoder": {"1": "<e>"}, "extra_special_tokens": ["<x>"]}
    write(tmp_path, {TOKENIZER: options | others, "config.json": {"architectures": ["BertForMaskedLM", None]}})
    config = hfload.read_config(tmp_path)
    assert config.class_options == options | {"never_split": ("a-b",)}
    assert config.architectures == ("BertForMaskedLM",)


def test_genai_config(tmp_path):
    model = {"bos_token_id": 1, "eos_token_id": [7, 9], "vocab_size": 5000, "context_length": 4096, "type": "qwen2"}
    files = {"config.json": None, TOKENIZER: None, "genai_config.json": {"model": model, "search": {"max_length": 9}}}
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, files))
    assert tok.stop_ids >= {7, 9}
    assert tok.decode([4999]) == ""
    assert tok.config.context_length == 4096
    assert tok.config.origin("bos_token") != "genai_config.json"
    with pytest.raises(hfload.TokenError):
        tok.decode([5000])


def test_many_conflicting_ids_are_one_note(tmp_path):
    decoder = {str(id): f"<t{id}>" for id in range(300)}
    stale = {f"<t{id}>": id + 1 for id in range(300)}
    config = hfload.read_config(
        write(tmp_path, {TOKENIZER: {"added_tokens_decoder": decoder}, "added_tokens.json": stale})
    )
    assert [note.kind for note in config.notes] == ["added_token_conflict"]
    assert "300 of its tokens" in config.notes[0]
