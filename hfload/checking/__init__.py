"""Tell whether a model's files are sound, and whether two models tokenize alike.

`check.py` takes one model and gives `Finding`s, worst first. Its table lists one function for each kind of finding;
they are in `files.py`, `turns.py` and `requests.py`. `diff.py` takes two tokenizers and gives `Difference`s, each with
its shortest example. Its table lists the functions of `token_differences.py`, `text_differences.py` and
`chat_differences.py`. Both try the models on what `samples.py` holds. Nothing here prints.
"""
