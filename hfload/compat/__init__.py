"""transformers' interface, for a one-line switch.

Calls come in with transformers' names and arguments, and go out as its ids, `BatchEncoding`s and saved folders.
`auto.py` is the one class that users see. It holds the settings that a script may change, and hands the work to modules
that know nothing of it: `texts.py` encodes, `batches.py` truncates and pads, `templates.py` chooses a chat template,
`literal.py` and `chats.py` render and encode a chat, and `export.py` saves what `tokenizer_json.py` describes.
"""
