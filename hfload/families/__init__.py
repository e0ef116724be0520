"""Model families: what exists only in a vendor's code, and not in the files that it ships.

`family.py` defines a `Family`, the tokens and chat format of a bare vocabulary, and lists the known ones. `mistral.py`
has Mistral's many versions. `apply.py` chooses one for an opened vocabulary, and gives its settings as the
lowest-ranking of the model's files.

`vendors.py` has the families that are only a chat format, such as gpt-oss's. They go by the model's type, need no
vocabulary, and outrank a template that nobody has changed. All the Jinja is in templates/.
"""

from hfload.families.family import FAMILIES, Family

__all__ = ["FAMILIES", "Family"]
