"""Mistral's chat formats, which its own files name by a version and leave to its library, mistral-common.

In comes a vocabulary, with the `family=` that the caller gave, if any. Out goes the `Family` whose template gives
mistral-common's ids. `versions.py` has a row for each version, and `fitting.py` finds the one that a vocabulary needs.
"""
