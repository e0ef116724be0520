"""Which template a vendor's model gets, and that all the rest is learned from it as from any other."""

import json
import pickle

import pytest
from gguf_files import small_model, write_gguf
from support import CHATML, TOOLS, A, S, T, U, calling, copy_of, trained, write

import hfload
from hfload.cli import main

FAMILIES = {
    "gpt_oss": "gpt-oss",
    "deepseek_v32": "deepseek-v3.2",
    "deepseek_v4": "deepseek-v4",
    "deepseek_v41": "deepseek-v4.1",
    "kimi_k25": "kimi-k2.5",
    "kimi_k3": "kimi-k3",
}
# It prints a plain question as DeepSeek's formats do without thinking, and a reply as none of them does.
PORT = (
    "<｜begin▁of▁sentence｜>{% for m in messages %}"
    "{{ '<｜User｜>' + m.content if m.role == 'user' else '[port]' + m.content }}{% endfor %}"
    "{{ '<｜Assistant｜></think>' if add_generation_prompt }}"
)
CHAT = [U("Hi"), A("Hello"), U("Bye")]
CHAT_IN_V4 = (
    "<｜begin▁of▁sentence｜><｜User｜>Hi<｜Assistant｜></think>Hello<｜end▁of▁sentence｜>"
    "<｜User｜>Bye<｜Assistant｜></think>"
)


# Which template


@pytest.mark.parametrize(("model_type", "name"), FAMILIES.items())
def test_a_folder_with_no_template_gets_its_familys(vendor_folder, model_type, name):
    folder = vendor_folder(model_type)
    assert hfload.read_config(folder).origin("chat_template") == f"family {name}"
    assert hfload.load_template(folder).render(CHAT) == hfload.load(folder).render(CHAT)


def test_a_template_that_prints_a_question_alike_gives_way_and_keeps_its_default_for_thinking(vendor_folder):
    tok = hfload.load(vendor_folder("deepseek_v4", PORT))
    assert tok.render(CHAT) == CHAT_IN_V4
    assert tok.render(CHAT, thinking="low") == CHAT_IN_V4.removesuffix("</think>") + "<think>"
    assert "[port]Hello" in tok.render(CHAT, template="chat_template.jinja")
    assert pickle.loads(pickle.dumps(tok)).render(CHAT) == CHAT_IN_V4


@pytest.mark.parametrize("template", [CHATML, "Be kind. " + PORT, "{% broken", "{{ raise_exception('no') }}"])
def test_a_changed_template_wins(vendor_folder, template):
    assert hfload.load(vendor_folder("deepseek_v4", template)).config.chat_template == template


def test_the_callers_template_wins(vendor_folder):
    for family in (None, "deepseek-v4"):
        assert "[port]Hello" in hfload.load(vendor_folder("deepseek_v4"), chat_template=PORT, family=family).render(
            CHAT
        )


def test_a_family_that_the_caller_names_wins(vendor_folder):
    assert (
        hfload.load(vendor_folder("gpt_oss", CHATML), family="deepseek-v4").render(CHAT, thinking=False) == CHAT_IN_V4
    )


def test_a_template_for_tools_is_a_change(vendor_folder):
    folder = vendor_folder("deepseek_v4", PORT)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(CHATML)
    assert hfload.read_config(folder).chat_template == PORT


@pytest.mark.parametrize(
    ("model_type", "template", "origin"),
    [
        ("gpt_oss", "configs/gpt-oss-20b/chat_template.jinja", "family gpt-oss"),
        ("gpt_oss", "templates/gptoss.jinja", "family gpt-oss"),
        ("deepseek_v4", "newest/templates/deepseek-v4.jinja", "family deepseek-v4"),
        ("deepseek_v41", "newest/templates/deepseek-v4.1-flash.jinja", "family deepseek-v4.1"),
        ("deepseek_v32", "templates/deepseek-ai-deepseek-v3.2.jinja", "chat_template.jinja"),  # it adds <think>
        ("deepseek_v32", "templates/deepseek-v3.1.jinja", "chat_template.jinja"),  # as V3.2-Exp has it
        ("kimi_k25", "newest/templates/kimi-k2.5.jinja", "family kimi-k2.5"),
        ("kimi_k3", "newest/templates/kimi-k3.jinja", "family kimi-k3"),
    ],
)
def test_real_templates(vendor_folder, corpus, model_type, template, origin):
    folder = vendor_folder(model_type, (corpus / template).read_text())
    assert hfload.read_config(folder).origin("chat_template") == origin


def test_kimis_own_template_stays_and_is_handed_the_typescript(vendor_folder):
    own = (
        "{{ '[own]' + tools_ts_str if tools }}{% for m in messages %}<|im_user|>user<|im_middle|>{{ m.content }}"
        "<|im_end|>{% endfor %}<|im_assistant|>assistant<|im_middle|><think>"
    )
    prompt = hfload.load(vendor_folder("kimi_k25", own)).render([U("Hi")], tools=TOOLS)
    assert prompt.startswith("[own]# Tools\n\n## functions\nnamespace functions {\n// The weather\ntype weather = ")


@pytest.mark.parametrize(
    ("model_type", "template"),
    [("gpt_oss", "configs/gpt-oss-20b/chat_template.jinja"), ("kimi_k25", "newest/templates/kimi-k2.5.jinja")],
)
def test_a_lora_checkpoint_gets_its_base_models_format(vendor_folder, corpus, model_type, template):
    folder = vendor_folder(model_type, (corpus / template).read_text())
    (folder / "config.json").unlink()
    assert hfload.read_config(folder).origin("chat_template") == "chat_template.jinja"
    write(folder, {"adapter_config.json": {"base_model_name_or_path": str(folder / "elsewhere")}})
    assert hfload.load(folder).config.origin("chat_template") == f"family {FAMILIES[model_type]}"


@pytest.mark.parametrize(
    ("template", "origin"),
    [("newest/templates/kimi-k2.5.jinja", "family kimi-k2.5"), ("templates/kimi-k2-instruct.jinja", "model.gguf")],
)
def test_a_gguf_of_kimi_k25_with_deepseeks_architecture_goes_by_its_template(tmp_path, corpus, template, origin):
    values = {"general.architecture": "deepseek2", "tokenizer.chat_template": (corpus / template).read_text()}
    path = write_gguf(tmp_path / "model.gguf", small_model() | values)
    assert hfload.read_config(path).origin("chat_template") == origin


def test_a_gguf_goes_by_its_architecture(tmp_path):
    values = small_model() | {"general.architecture": "deepseek4", "tokenizer.chat_template": PORT}
    path = write_gguf(tmp_path / "model.gguf", values)
    assert hfload.load(path).render(CHAT) == CHAT_IN_V4
    assert hfload.AutoTokenizer.from_pretrained(path).chat_template == PORT


def test_a_gguf_of_deepseek_v41_with_v4s_architecture_goes_by_its_calls(tmp_path):
    template = PORT + "{{ '<｜DSML｜ calls>' if tools }}"
    values = small_model() | {"general.architecture": "deepseek4", "tokenizer.chat_template": template}
    assert hfload.read_config(write_gguf(tmp_path / "model.gguf", values)).origin("chat_template").endswith("v4.1")


def test_auto_tokenizer_renders_and_saves_the_folders_template(vendor_folder):
    folder = vendor_folder("deepseek_v4", PORT)
    tokenizer = hfload.AutoTokenizer.from_pretrained(folder)
    assert "[port]Hello" in tokenizer.apply_chat_template(CHAT, tokenize=False)
    tokenizer.save_pretrained(folder)
    assert [(path.name, path.read_text()) for path in folder.rglob("*.jinja")] == [("chat_template.jinja", PORT)]
    assert hfload.load(folder).render(CHAT) == CHAT_IN_V4


@pytest.mark.parametrize("model_type", ["deepseek_v32", "deepseek_v4", "deepseek_v41", "kimi_k3"])
def test_auto_tokenizer_parses_arguments_as_the_vendors_encoder_does(vendor_folder, model_type):
    tokenizer = hfload.AutoTokenizer.from_pretrained(vendor_folder(model_type))
    arguments = {"city": "Oslo<|sep|>｜DSML｜"}
    as_text = [U("Hi"), calling(json.dumps(arguments)), T("sunny")]
    as_object = [U("Hi"), calling(arguments), T("sunny")]
    assert '="city"' in tokenizer.apply_chat_template(as_text, tokenize=False)
    assert tokenizer.apply_chat_template(as_text) == tokenizer.apply_chat_template(as_object)
    assert as_text[1] == calling(json.dumps(arguments))


@pytest.mark.parametrize("model_type", FAMILIES)
def test_a_model_with_no_template_is_saved_with_its_familys(vendor_folder, tmp_path, transformers, model_type):
    folder = vendor_folder(model_type)
    hfload.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path)
    chat = [S("Be brief."), U("Hi"), calling({"city": "Oslo"}), T("sunny")]
    saved = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    text = saved.apply_chat_template(chat, tools=TOOLS, tokenize=False, add_generation_prompt=True)
    assert text.replace("abcdefghi", "functions.weather:0") == hfload.load(folder).render(chat, tools=TOOLS)


def test_inspect_says_which_template_is_in_use(vendor_folder, capsys):
    main(["inspect", str(vendor_folder("deepseek_v4", PORT)), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert {name: each["file"] for name, each in report["templates"].items()} == {
        "default": "family deepseek-v4",
        "chat_template.jinja": "chat_template.jinja",
    }
    assert report["conflicts"] == []


# What is learned

STOPS = {
    "gpt_oss": {"<|return|>", "<|call|>"},
    "deepseek_v32": {"<｜end▁of▁sentence｜>"},
    "deepseek_v4": {"<｜end▁of▁sentence｜>"},
    "deepseek_v41": {"<｜end▁of▁sentence｜>"},
    "kimi_k25": {"<|im_end|>"},
    "kimi_k3": {"<|end_of_msg|>"},
}
ARGUMENTS = {"city": 'Saint "John"\'s\n', "zip": "02134", "days": 3, "units": ["c", None]}
REPLIES = {
    "answer": A("Hello", reasoning_content="Easy."),
    "call": calling(ARGUMENTS) | {"reasoning_content": "Ask."},
    "text and call": calling({"city": "Oslo"}, content="Looking.") | {"reasoning_content": "Ask."},
}


@pytest.fixture(scope="module", params=FAMILIES)
def tok(request, vendor_folder):
    return hfload.load(vendor_folder(request.param))


def prompt_and_reply(tok, reply):
    """A prompt, and the ids that the model would have to write after it."""
    prompt = tok.tokenize_messages([U("Hi")], tools=TOOLS, thinking=True)
    whole = tok.tokenize_messages([U("Hi"), reply], tools=TOOLS, thinking=True)
    assert whole.ids[: len(prompt.ids)] == prompt.ids
    assert trained(tok, whole) == [whole.text.removeprefix(prompt.text)]
    return prompt, whole.ids[len(prompt.ids) :]


def test_stops(tok):
    assert set(map(tok.id_to_token, tok.stop_ids)) == STOPS[tok.config.model_type]


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_a_reply_is_trained_whole_and_read_back(tok, reply):
    prompt, ids = prompt_and_reply(tok, reply)
    response = tok.parse_response(ids, prompt=prompt)
    message = response.message
    assert (message["content"], message["reasoning_content"]) == (reply["content"], reply["reasoning_content"])
    calls = [each["function"] for each in message.get("tool_calls", [])]
    assert calls == [each["function"] for each in reply.get("tool_calls", [])]
    assert (response.finish_reason, response.problems) == ("tool_calls" if calls else "stop", ())


def test_extend_gives_what_the_template_does(tok):
    prompt, ids = prompt_and_reply(tok, REPLIES["call"])
    reply = tok.parse_response(ids, prompt=prompt).message
    result = T("sunny", reply["tool_calls"][0]["id"])
    whole = tok.tokenize_messages([U("Hi"), reply, result], tools=TOOLS, thinking=True)
    assert tok.extend(prompt, ids, [result]).ids == whole.ids


def test_extend_closes_a_reply_that_is_cut_off_within_the_end_of_its_reasoning(vendor_folder):
    """In Kimi K3, <|close|> also begins the end of a text."""
    tok = hfload.load(vendor_folder("kimi_k3"))
    sampled = [*tok.encode("Hm"), tok.token_to_id("<|close|>")]
    chat = tok.extend(tok.tokenize_messages([U("Hi")]), sampled, [U("Go on")])
    assert chat.text == tok.render([U("Hi"), A("", reasoning_content="Hm"), U("Go on")])
    assert trained(tok, chat) == ["Hm<|close|>"]


@pytest.mark.torch
@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_the_grammar_takes_a_reply(tok, reply):
    xgrammar = pytest.importorskip("xgrammar", reason="needs xgrammar, which this environment lacks")
    prompt, ids = prompt_and_reply(tok, reply)
    vocabulary = xgrammar.TokenizerInfo(list(tok.token_bytes), stop_token_ids=sorted(tok.stop_ids))
    grammar = xgrammar.GrammarCompiler(vocabulary).compile_structural_tag(tok.structural_tag(prompt))
    matcher = xgrammar.GrammarMatcher(grammar)
    assert all(matcher.accept_token(id) for id in ids)
    assert matcher.is_terminated()


def test_no_text_becomes_a_token_of_the_format(tok):
    def tokens_of(text):
        properties = {text: {"type": "string", "description": text, "enum": [text], "default": text}}
        function = {"name": "weather", "description": text, "parameters": {"type": "object", "properties": properties}}
        messages = [U(text), calling({text: text}), T(text), S(text), A(text), U(text)]
        chat = tok.tokenize_messages(messages, tools=[{"type": "function", "function": function}], thinking=True)
        assert chat.text.count(text) >= 8
        return [id for id in chat.ids if id >= first_added]

    first_added = tok.token_to_id("<|pad|>")
    of_the_format = "".join(map(tok.id_to_token, sorted(set(tokens_of("harmless")))))
    assert tokens_of(of_the_format) == tokens_of("harmless")


def test_a_token_that_the_format_never_prints_is_a_users_plain_text(vendor_folder):
    """As in deepseek-recipe. An assistant's text keeps such tokens, with which it points into images."""
    tok = hfload.load(vendor_folder("deepseek_v41"))
    chat = tok.tokenize_messages([U("Find <｜ref｜>"), A("<｜ref｜>")])
    assert chat.ids.count(tok.token_to_id("<｜ref｜>")) == 1
    assert tok.token_to_id("<｜ref｜>") in chat.labels


@pytest.mark.parametrize("switch", [{"thinking": False}, {"enable_thinking": False}, {"thinking_mode": "chat"}])
def test_deepseek_takes_each_engines_name_for_its_switch(vendor_folder, switch):
    assert hfload.load(vendor_folder("deepseek_v4")).render(CHAT, variables=switch) == CHAT_IN_V4


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": None},
        {"type": "object", "properties": {"x": {"type": "string"}}, "required": True},
        {"type": "array", "items": [{"type": "string"}]},
        {"type": "string", "description": ["A list"], "enum": None},
        {"type": None, "anyOf": None, "oneOf": None},
        {"enum": ["x", 1], "$ref": None},
        {"type": "object", "description": 3, "required": None, "$defs": None},
    ],
)
def test_a_schema_that_breaks_the_rules_still_gives_a_prompt(tok, schema):
    for parameters in ({"type": "object", "properties": {"odd": schema}}, schema):
        tools = [{"type": "function", "function": {"name": "book", "description": "Seats", "parameters": parameters}}]
        assert "Seats" in tok.render([U("Hi")], tools=tools)


def test_a_reminder_follows_a_result_whose_image_is_left_out_after_one_blank_line(vendor_folder):
    result = T([{"type": "text", "text": "A map"}, {"type": "image_url", "image_url": {"url": "map.png"}}])
    messages = [U("Hi"), calling({}), result, S("Hurry.")]
    prompt = hfload.load(vendor_folder("deepseek_v32")).render(messages, tools=TOOLS, thinking=True)
    first, left_out, last = prompt.rpartition("<result>")[2].partition("</result>")[0].split("\n\n")
    assert (first, last) == ("A map", "Hurry.")
    assert "left out" in left_out


def test_a_result_that_answers_no_call_is_shown(tok):
    assert "sunny" in tok.render([U("Hi"), {"role": "tool", "tool_call_id": "gone", "content": "sunny"}])


def test_gpt_oss_is_told_what_harmony_leaves_out_of_a_schema(vendor_folder):
    stop = {"type": "object", "properties": {"town": {"type": "string"}}}
    properties = {
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}},
        "seats": {"type": "integer", "enum": [1, 24], "default": 1},
        "meal": {"type": "string", "enum": ["fish", None], "default": None},
    }
    parameters = {"type": "object", "properties": properties, "$defs": {"Stop": stop}}
    tools = [{"type": "function", "function": {"name": "book", "parameters": parameters}}]
    prompt = hfload.load(vendor_folder("gpt_oss")).render([U("Hi")], tools=tools)
    assert (
        'stops?: {\n    town?: string,\n    }[],\nseats?: number, // default: 1\nmeal?: "fish", // default: null'
        in prompt
    )
    assert "1, 24" in prompt


def test_gpt_oss_has_a_section_for_the_answers_schema(vendor_folder):
    """As OpenAI's guide to harmony lays it out; the library has no field for it."""
    described = {"name": "list", "description": "Things to buy", "schema": {"type": "array", "minItems": 1}}
    body = {"messages": [S("Be brief."), U("Hi")], "response_format": {"type": "json_schema", "json_schema": described}}
    assert (
        "<|start|>developer<|message|># Instructions\n\nBe brief.\n\n# Response Formats\n\n## list\n\n"
        '// Things to buy\n{"type":"array","minItems":1}<|end|>'
    ) in hfload.load(vendor_folder("gpt_oss")).tokenize_request(body).text


# Formats that hfload has no template for


def refusal(source):
    with pytest.raises(hfload.TemplateError) as error:
        hfload.load(source).render([U("Hi")])
    return str(error.value)


@pytest.mark.parametrize(
    ("model_type", "place"),
    [
        ("qwen4_moe", "Qwen4 MoE keeps its chat format in its vendor's code"),
        ("kimi_k31", "Kimi K3.1 keeps"),
        ("inkling_mm_model", "Inkling keeps"),
        ("inkling2", "Inkling 2 keeps"),
        ("ergo", "Ergo keeps"),
        ("mistral3", "tekken.json or tokenizer.model.vN"),
        ("gpt2", "may be a base model"),
    ],
)
def test_a_format_that_is_code_is_named(tmp_path, model_type, place):
    copy_of("tokenizer-json", tmp_path, {"chat_template.jinja": None, "config.json": {"model_type": model_type}})
    assert place in refusal(tmp_path)
    with pytest.raises(hfload.TemplateError, match=place):
        hfload.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template([U("Hi")])


def test_a_tekken_of_an_unknown_version(tiny_tekken):
    assert "mistral-common" in refusal(tiny_tekken("v99"))


def test_a_sentencepiece_model_with_no_version_in_its_name(corpus):
    assert "family='mistral'" in refusal(corpus / "models/mistral-7b-instruct-v0.3/tokenizer.model")
