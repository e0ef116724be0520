"""Chats in, token ids and loss masks out.

A request enters `request/` and climbs. Each folder imports only from those above it in this list:

    request/    the caller's objects -> one checked `Request`
    sandbox/    runs a stranger's Jinja template within a budget
    tracing/    follows which characters of the prompt the caller supplied
    profile/    all that is learned from a template
    rendering/  `Request` -> text: choose a template, adapt, run, and check that nothing was left out
    turns.py    where each turn of that text starts and stops
    encoding/   text -> ids and mask

`ChatTokenizer.tokenize_request` shows the whole way. docs/architecture.md explains the terms.
"""
