"""transformers' interface, for a one-line switch.

Calls come in with transformers' names and arguments, and go out as its ids, `BatchEncoding`s and saved folders.
`AutoTokenizer`, in `auto.py`, holds the settings that a script may change.

It hands the work to modules that know nothing of the class. `arguments.py` reads a call's arguments, and `texts.py`
encodes, truncates and pads. `chats.py` chooses a template, and renders and encodes a chat; `torchtune.py` does that by
torchtune's rules. `derived.py` makes new `Tokenizer`s from changed settings, and `export.py` saves. `trl.py`
answers what TRL's trainers ask about a template.
"""
