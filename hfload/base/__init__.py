"""Base tokenizers: text comes in and ids go out, and back. Nothing here knows of chats.

There are three engines, one for each library: `tokenizers`, `sentencepiece` and `tiktoken`. `engine.py` holds what they
share, and `foreign.py` dresses a user's own tokenizer as a fourth. `formats/` reads vocabulary files into what an
engine is built from. `inputs.py` checks a caller's text and ids, `offsets.py` maps characters to tokens, and
`stream.py` decodes id by id.
"""
