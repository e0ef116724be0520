"""Model families: what exists only in a vendor's code, and not in the vocabulary file that it ships.

In come the caller's `family=` and an opened vocabulary. Out go the family's tokens, and its settings and chat template
as the lowest-ranking of the model's files. `family.py` defines a `Family`, `table.py` lists the known ones,
`mistral.py` tells Mistral's versions apart, and `apply.py` chooses a family and puts it to use.
"""

from hfload.families.family import Family
from hfload.families.mistral import TEKKEN
from hfload.families.table import BY_SIZE, FAMILIES

__all__ = ["BY_SIZE", "FAMILIES", "TEKKEN", "Family"]
