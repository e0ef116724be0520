"""Make the grammar that holds a model to a reply which can be read back.

A prompt and what is asked of its reply come in; the text of a grammar for one engine goes out. It is made from the same
learned format that reads replies, and no engine is imported. From the whole to the parts:

    reply.py        the way in, and the whole reply: reasoning, then an answer or calls
    calls.py        the calls' markers, names and ids, and their arguments in each of the four kinds of body
    values.py       one value of a JSON schema: lists, and objects with their keys in any order
    scalars.py      strings within a pattern or a length, and numbers within bounds
    markers.py      a template's markers as tokens, and text that must not run past them
    excluding.py    text that lacks certain things, in plain rules
    tree.py         the nodes that all those build
    printers.py     the tree as GBNF for llama.cpp, and as EBNF for xgrammar
"""
