"""Model families: what exists only in a vendor's code, and not in the vocabulary file that it ships.

In come the caller's `family=` and an opened vocabulary. Out go the family's tokens, and its settings and chat template
as the lowest-ranking of the model's files. `family.py` defines a `Family` and lists the known ones, `mistral.py` has
Mistral's many versions, and `apply.py` chooses a family and puts it to use. `elsewhere.py` says where a model
with neither a template nor a family keeps its format.
"""

from hfload.families.family import FAMILIES, Family

__all__ = ["FAMILIES", "Family"]
