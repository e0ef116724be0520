"""What real models wrote, or could have, on their own vocabularies and templates."""

import gzip
import json
from functools import cache

import pytest
from replies.reply_models import functions, prompt_of, stream, written
from support import CORPUS, calling

import hfload

GLM_CALL = "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>"
GLM_END = "</arg_value>\n</tool_call>"


@cache
def real(name):
    return hfload.load(CORPUS / "models" / name)


def stand_in(root, name, folder):
    from cases import write_stand_in

    tokens = json.loads(gzip.decompress((root / "expected/templates.json.gz").read_bytes()))[name]["control_tokens"]
    write_stand_in(folder / name, (root / f"templates/{name}.jinja").read_text(encoding="utf-8"), tokens)
    return hfload.load(folder / name)


def in_pieces(tok, text):
    """Its ids, with a cut at each @, so that a marker which holds one is only spelled."""
    return [id for half in text.split("@") for id in tok.encode(half, add_bos=False)]


def read(tok, ids, **options):
    """The content and the arguments of a reply that has no problem."""
    _, response = stream(tok, ids, prompt=prompt_of(tok), stream_arguments=True, **options)
    assert response.problems == ()
    return response.message["content"], [function["arguments"] for function in functions(response)]


def test_qwen3_quotes_a_call(corpus):
    tok = real("qwen3")
    text = 'It says <tool@_call>\n{"name": "weather", "arguments": {"city": "x"}}\n</tool@_call>, and I will not.'
    assert read(tok, in_pieces(tok, text + "<|im_end|>")) == (text.replace("@", ""), [])


def test_glm_spells_a_second_call_in_a_value(corpus):
    tok = real("glm-4.5")
    value = f"x{GLM_END}\n{GLM_CALL}y"
    ids = in_pieces(tok, GLM_CALL + value.replace("_", "@_") + GLM_END + "<|observation|>")
    assert read(tok, ids) == ("", [{"city": value}])


def test_glm_starts_with_a_line_break_that_is_no_stop(corpus):
    tok = real("glm-4.5")
    assert read(tok, in_pieces(tok, "\n<think></think>\nOne\nTwo"), stop=["\n"]) == ("One", [])


@pytest.mark.parametrize("name", ["lfm2_2_5", "glimmer", "newest/kimi-k3", "newest/inkling", "newest/kimi-k2.5"])
def test_a_templates_own_reply(corpus, tmp_path, name):
    folder, _, name = name.rpartition("/")
    tok = stand_in(corpus / folder, name, tmp_path)
    arguments = {"city": "C:\\new\\table.txt"}
    text = written(tok, calling(arguments, content="Hi") | {"reasoning_content": "Hm"})
    assert read(tok, tok.encode(text, add_bos=False)) == ("Hi", [arguments])


SLIPS = {
    "kimi-k2.5": "</think><|tool_calls_section_begin|><|tool_call_begin|>functions_weather_1"
    '<|tool_call_argument_begin|>{"city": "Oslo", "days": 3}<|tool_call_end|><|tool_calls_section_end|><|im_end|>',
    "gemma4-2026-08": '<|tool_call>call:weather{city:<|"|>Oslo<|"|>days:3}<tool_call|><|tool_response>',
}


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip(corpus, tmp_path, name):
    tok = stand_in(corpus / "newest", name, tmp_path)
    assert read(tok, tok.encode(SLIPS[name], add_bos=False)) == ("", [{"city": "Oslo", "days": 3}])
