"""transformers' interface, for a one-line switch.

Calls come in with transformers' names and arguments, and go out as its ids, `BatchEncoding`s and saved folders.
`AutoTokenizer` holds the settings that a script may change. Its methods are in three files, each building on the one
before: `vocabulary.py` for tokens, `calls.py` for plain text, and `auto.py` for loading, saving and chats.

They hand the work to modules that know nothing of the class. `arguments.py` reads a call's arguments, `opening.py`
loads, `texts.py` encodes, and `batches.py` truncates and pads. `templates.py` chooses a chat template, and `literal.py`
and `chats.py` render and encode a chat; `torchtune.py` does that by torchtune's rules. `derived.py` makes new
`Tokenizer`s from changed settings, and `export.py` saves what `tokenizer_json.py` describes.
"""
