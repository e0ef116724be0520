"""Reasoning and prompted tools on the real templates."""

import gzip
import json
import re
from functools import cache

import pytest
from support import CORPUS, TOOLS, A, T, U, calling, trained

import hfload

PATHS = {path.stem: path for folder in ("", "newest") for path in sorted((CORPUS / folder).glob("templates/*.jinja"))}
REASONERS = [name for name, path in PATHS.items() if re.search("think|effort", path.read_text(encoding="utf-8"))]
REASONERS = [name for name in REASONERS if "reranker" not in name] or ["none"]  # a reranker prints no chat
EFFORTS = ["minimal", "low", "medium", "high", "xhigh", "max"]


@cache
def control_tokens(folder):
    expected = json.loads(gzip.decompress((folder / "expected/templates.json.gz").read_bytes()))
    return {name: entry["control_tokens"] for name, entry in expected.items()}


def stand_in(name, tmp_path, **options):
    from cases import write_stand_in

    path = PATHS[name]
    write_stand_in(tmp_path / "m", path.read_text(encoding="utf-8"), control_tokens(path.parent.parent)[name])
    return hfload.load(tmp_path / "m", **options)


@pytest.mark.parametrize("name", REASONERS)
def test_a_template_that_reasons(corpus, name, tmp_path):
    """All checks are in one test, because loading takes most of the time."""
    tok = stand_in(name, tmp_path)
    mention = "split the text on </think> first"
    assert mention in tok.render([U("How?"), A(mention), U("Then?")])

    prompts = {thinking: tok.render([U("Hi")], thinking=thinking) for thinking in (False, True, *EFFORTS)}
    if False in tok.capabilities.thinking:
        assert prompts[False] not in (prompts[True], prompts["medium"], prompts["max"])
    # Where the prompt names its effort, a higher request never names a lower one.
    named = [effort_named(prompts[effort], prompts.values()) for effort in EFFORTS]
    ranks = [EFFORTS.index(effort) for effort in named if effort]
    assert ranks == sorted(ranks)


def effort_named(prompt, all_prompts):
    """The effort that this prompt spells more often than some other does."""
    for effort in EFFORTS:
        counts = [len(re.findall(rf"\b{effort}\b", text, re.IGNORECASE)) for text in (prompt, *all_prompts)]
        if counts[0] > min(counts):
            return effort
    return None


@pytest.mark.parametrize(
    ("name", "thinking", "printed"),
    [
        ("glm-5.3", "medium", "Effort: High"),
        ("glm-5.3", "low", "Effort: Low"),
        ("hunyuan-hy3", True, "reasoning_effort:high"),
        ("gptoss", "minimal", "Reasoning: low"),
    ],
)
def test_the_effort_that_is_printed(corpus, name, thinking, printed, tmp_path):
    assert printed in stand_in(name, tmp_path).render([U("Hi")], thinking=thinking)


@pytest.mark.parametrize(
    ("name", "stop"),
    [("gemma3", "<end_of_turn>"), ("microsoft-phi-4", "<|im_end|>"), ("gguf-smollm2-135m", "<|im_end|>")],
)
def test_prompted_tools_give_masks_parsing_and_a_grammar(corpus, name, stop, tmp_path):
    tok = stand_in(name, tmp_path, prompted_tools=True)
    reply = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>' + stop
    chat = tok.tokenize_messages([U("Hi"), calling({"city": "Oslo"}), T("Sun"), A("Sunny")], tools=TOOLS)
    assert trained(tok, chat) == [reply, "Sunny" + stop]

    prompt = tok.tokenize_request({"messages": [U("Hi")], "tools": TOOLS, "tool_choice": "required"})
    response = tok.parse_response(tok.encode(reply, add_bos=False), prompt=prompt)
    [call] = response.message["tool_calls"]
    assert (call["function"], response.problems) == ({"name": "weather", "arguments": {"city": "Oslo"}}, ())
    grammar = json.dumps(tok.structural_tag(prompt))
    assert all(word in grammar for word in ("<tool_call>", "weather", "city"))
