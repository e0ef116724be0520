"""Tell whether a model's files are sound, and whether two models tokenize alike.

`check.py` takes one model and gives `Finding`s, worst first. Its table lists one function for each kind of finding;
those on the chat template are in `template_checks.py`. `diff.py` takes two tokenizers and gives `Difference`s, each
with its shortest example; those between the vocabularies come from `token_differences.py`. Both try the models on what
`samples.py` holds. Nothing here prints.
"""
