"""For generated schemas: a grammar takes every valid value, and all that it allows is read back."""

import json
import re
from functools import cache

import pytest
from grammar.templates import TEMPLATES, functions, has_two_readings, tool, written
from random_schemas import is_meant, is_valid, random_parameters
from support import CHATML, call

SCHEMAS = 6  # for each template and engine, which have seeds of their own
# What a grammar leaves to the parser, in some templates or for some values.
LOOSENED = ("pattern", "Length", "multipleOf", "uniqueItems", "oneOf", "allOf", "additionalProperties': {", "1.5e+300")
# No grammar can compare keys that its schema does not name: with each other, or in an end tag with its start tag.
FREE_KEY_FAULT = re.compile("is given twice|(does|do) not end")


def has_free_keys(schema):
    return re.search(r"Properties': \{|': \{\}|'Any'|\{\}[,\]]|prefixItems", str(schema))


@cache
def cases_for(kind, engine_for):
    """Seeds, each with its schema and the values that are valid."""
    cases = []
    for number in range(SCHEMAS):
        seed = f"{kind} {engine_for.__name__} {number}"
        schema, values = random_parameters(seed)
        cases.append((seed, schema, [value for value in values if is_meant(value, schema)]))
    return cases


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_valid_call_is_taken_and_read_back(model, engine_for, kind):
    valid = equal = 0
    for seed, parameters, values in cases_for(kind, engine_for):
        tools = [tool("plan", parameters)]
        engine, chat = model(TEMPLATES[kind], tools)
        for arguments in values[:4]:
            reply = written(engine.tok, tools, call(arguments, name="plan"))
            response = engine.tok.parse_response(engine.ids_of(reply), prompt=chat)
            valid += 1
            # Raw text has two readings where the schema allows both "1" and 1.
            if functions(response) == [{"name": "plan", "arguments": arguments}] and not response.problems:
                equal += 1
                assert engine.takes(engine.grammar(chat, "required"), reply), (seed, parameters, reply)
    assert valid > SCHEMAS
    assert equal == valid if "json" in kind else equal > 0.7 * valid


def test_a_valid_answer_is_taken(model, engine_for):
    engine, chat = model(CHATML, tools=None)
    taken = 0
    for seed, schema, values in cases_for("answer", engine_for):
        for index, value in enumerate(values):
            style = [{}, {"ensure_ascii": False, "indent": 2}, {"separators": (",", ":")}][index % 3]
            reply = json.dumps(value, **style) + "<|end|>"
            assert engine.takes(engine.grammar(chat, json_schema=schema), reply), (seed, schema, reply)
            taken += 1
    assert taken > SCHEMAS


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_random_walk_is_read_back_and_is_valid_or_has_a_problem(model, engine_for, kind):
    clean = walked = 0
    for seed, parameters, values in cases_for(kind, engine_for):
        if not values:
            continue
        engine, chat = model(TEMPLATES[kind], [tool("plan", parameters)])
        ids = engine.walk(engine.grammar(chat, "required", parallel_calls=False), seed)
        if ids is None:
            continue
        response = engine.tok.parse_response(ids, prompt=chat)
        shown = (seed, parameters, response.text, response.problems)
        shown = json.dumps(shown, ensure_ascii=False)
        if any(map(FREE_KEY_FAULT.search, response.problems)) and has_free_keys(parameters):
            continue
        if response.problems and has_two_readings(engine.tok, response):
            continue
        assert len(functions(response)) == 1, shown
        assert is_valid(functions(response)[0]["arguments"], parameters) or response.problems, shown
        assert not response.problems or any(keyword in str(parameters) for keyword in LOOSENED), shown
        walked += 1
        clean += not response.problems
    assert walked >= SCHEMAS / 4 and clean >= walked / 2
