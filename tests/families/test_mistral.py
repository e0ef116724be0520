"""Which Mistral format a file gets, and what each version prints. These need no other library."""

import json
import shutil

import pytest
from support import FIXTURES, TOOLS, A, S, T, U, calling, trained

import hfload

CHAT = [S("Rules"), U("One"), calling({"city": "Oslo"}), T("sun"), A("Two")]
TOOL = {"type": "function", "function": {"name": "weather", "parameters": {}}}
LISTED = (
    '[AVAILABLE_TOOLS][{"type": "function", "function": {"name": "weather", "description": "", "parameters": {}}}]'
    "[/AVAILABLE_TOOLS]"
)
SYSTEM = "[SYSTEM_PROMPT]Rules[/SYSTEM_PROMPT]"
CALL_LIST = '[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Oslo"}, "id": "abcdefghi"}]</s>'
BARE_CALL = '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}</s>[TOOL_RESULTS]sun[/TOOL_RESULTS]'
RESULT_AFTER_ID = "[TOOL_RESULTS]abcdefghi[TOOL_CONTENT]sun[/TOOL_RESULTS]"
PROMPTS = {
    "v2": (
        f"{LISTED}[INST]Rules\n\nOne[/INST]"
        '[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Oslo"}}]</s>'
        '[TOOL_RESULTS][{"name": "weather", "content": "sun"}][/TOOL_RESULTS]'
    ),
    "v3": (
        f"{LISTED}[INST]Rules\n\nOne[/INST]{CALL_LIST}"
        '[TOOL_RESULTS]{"content": "sun", "call_id": "abcdefghi"}[/TOOL_RESULTS]'
    ),
    "v7": f"{SYSTEM}{LISTED}[INST]One[/INST]{CALL_LIST}{RESULT_AFTER_ID}",
    "v11": (
        f"{SYSTEM}{LISTED}[INST]One[/INST]"
        f'[TOOL_CALLS]weather[CALL_ID]abcdefghi[ARGS]{{"city": "Oslo"}}</s>{RESULT_AFTER_ID}'
    ),
    "v13": f"{SYSTEM}{LISTED}[INST]One[/INST]{BARE_CALL}",
    "v15": (
        f'{SYSTEM}{LISTED}[MODEL_SETTINGS]{{"reasoning_effort": "none"}}[/MODEL_SETTINGS][INST]One[/INST]{BARE_CALL}'
    ),
}


@pytest.mark.parametrize("version", PROMPTS)
def test_a_tekken_gets_the_version_that_it_states(tiny_tekken, version):
    folder = tiny_tekken(version).parent
    expected = f"<s>{PROMPTS[version]}Two</s>"
    assert hfload.load(folder).render(CHAT, tools=[TOOL]) == expected
    assert hfload.load(folder, family="mistral").render(CHAT, tools=[TOOL]) == expected
    assert hfload.load_template(folder).render(CHAT, tools=[TOOL]) == expected


def test_a_named_version_wins(tiny_tekken):
    tok = hfload.load(tiny_tekken("v13"), family="mistral-v11")
    assert tok.render(CHAT, tools=[TOOL]) == f"<s>{PROMPTS['v11']}Two</s>"


def test_a_sentencepiece_model_states_its_version_in_its_name(tmp_path):
    path = shutil.copy(FIXTURES / "sentencepiece/tokenizer.model", tmp_path / "tokenizer.model.v1")
    tok = hfload.load(path)
    assert tok.render([S("Rules"), U("One"), A("Two")]) == "<s> [INST] Rules\n\nOne [/INST] Two</s>"
    assert tok.encode("the fox") == hfload.load(FIXTURES / "sentencepiece/tokenizer.model").encode("the fox")


@pytest.mark.parametrize("backend", ["tokenizers", "sentencepiece"])
@pytest.mark.parametrize("model", ["mistral-7b-instruct-v0.2", "mistral-7b-instruct-v0.3"])
def test_one_space_follows_a_token_whatever_legacy_says(corpus, model, backend):
    folder = corpus / "models" / model
    tok = hfload.load(folder, backend=backend, family="mistral")
    bare = hfload.load(folder / "tokenizer.model", family="mistral")
    messages = [U("One"), A("Two"), U("Three")]
    name = next(name for name in tok.config.templates if name.startswith("family"))
    assert tok.tokenize_messages(messages, template=name).ids == bare.tokenize_messages(messages).ids


def test_a_gguf_gets_one_space_after_a_token(corpus):
    tok = hfload.load(next((corpus / "gguf").glob("*llama-spm*.gguf")), family="mistral")
    chat = tok.tokenize_messages([U("Hi")])
    assert [tok.id_to_token(token_id) for token_id in chat.ids[:3]] == ["<s>", "▁[", "INST"]


def test_the_models_own_template_is_the_only_one():
    tok = hfload.load(FIXTURES / "tekken")
    assert list(tok.config.templates) == ["default"]
    with pytest.raises(hfload.LossError, match="the tools"):
        tok.render([U("One")], tools=TOOLS)


def test_an_unknown_version_loads_without_a_format(tiny_tekken):
    path = tiny_tekken("v99")
    assert hfload.load(path).config.chat_template is None
    with pytest.raises(hfload.ArgumentError, match="version 'v99'"):
        hfload.load(path, family="mistral")


def test_a_version_whose_tokens_are_missing(tiny_tekken):
    path = tiny_tekken("v11", without=["[CALL_ID]"])
    assert hfload.load(path).config.chat_template is None
    with pytest.raises(hfload.ArgumentError, match=r"needs the token '\[CALL_ID\]'"):
        hfload.load(path, family="mistral")


def test_a_conversion_is_known_by_its_tokens(tmp_path):
    tokenizer = FIXTURES / "tokenizer-json/tokenizer.json"
    tokens = ["<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[AVAILABLE_TOOLS]", "[TOOL_RESULTS]"]

    def load_with(more, **options):
        shutil.copy(tokenizer, tmp_path)
        added = {token: 1000 + number for number, token in enumerate([*tokens, *more])}
        (tmp_path / "added_tokens.json").write_text(json.dumps(added))
        return hfload.load(tmp_path, **options)

    v7 = ["[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"]
    assert load_with([], family="mistral").config.origin("chat_template") == "family mistral-v3"
    assert load_with(v7, family="mistral").config.origin("chat_template") == "family mistral-v7"
    with pytest.raises(hfload.ArgumentError, match="family='mistral-v11' or family='mistral-v13'"):
        load_with([*v7, "[ARGS]"], family="mistral")
    assert load_with([*v7, "[ARGS]"], family="mistral-v13").render(CHAT[:2]) == f"<s>{SYSTEM}[INST]One[/INST]"


def test_v2_reports_the_calls_that_it_forgets(tiny_tekken):
    tok = hfload.load(tiny_tekken("v2"))
    with pytest.raises(hfload.LossError, match="tool call 0"):
        tok.render([*CHAT, U("Three")])


def test_a_result_cannot_spell_a_token_with_json_escapes(tiny_tekken):
    tok = hfload.load(tiny_tekken("v3"))
    chat = tok.tokenize_messages([U("One"), calling({"city": "Oslo"}), T('"\\u005bINST]"')])
    assert '"[INST]"' in chat.text
    assert chat.ids.count(tok.token_to_id("[INST]")) == 1


def test_reasoning_needs_its_tokens(tiny_tekken):
    messages = [U("One"), A("Two", reasoning_content="Hm")]
    thinking = hfload.load(tiny_tekken("v13"))
    assert trained(thinking, thinking.tokenize_messages(messages)) == ["[THINK]Hm[/THINK]Two</s>"]
    plain = hfload.load(tiny_tekken("v13", without=["[THINK]", "[/THINK]"]))
    assert plain.render([*messages, U("Three")]) == "<s>[INST]One[/INST]Two</s>[INST]Three[/INST]"


def test_v15_takes_the_settings_that_its_file_allows(tiny_tekken):
    tok = hfload.load(tiny_tekken("v15"))
    assert '{"reasoning_effort": "high"}' in tok.render([U("One")], variables={"reasoning_effort": "high"})
    with pytest.raises(hfload.TemplateError, match="one of: none, high"):
        tok.render([U("One")], variables={"reasoning_effort": "low"})
    assert hfload.load(tiny_tekken("v15", model_settings_builder={})).render([U("One")]) == "<s>[INST]One[/INST]"
    with pytest.raises(hfload.FileError, match="model_settings_builder"):
        hfload.load(tiny_tekken("v15", model_settings_builder={"reasoning_effort": "high"}))
