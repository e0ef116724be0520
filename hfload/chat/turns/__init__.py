"""Where each turn of a rendered chat starts and stops.

`Turns` renders sample chats on one template and learns its `TurnFormat`: the headers that open replies, the endings
that close them, and the stop and control tokens. With that format, a `RegionFinder` takes one traced chat and gives its
`Regions`: the characters that the model would have had to write, and the message that each character belongs to.
"""

from hfload.chat.profile.turns import Turns
from hfload.chat.turns.format import Ending, Header, TurnFormat
from hfload.chat.turns.matching import TAG, atoms, offset_after_visible
from hfload.chat.turns.regions import RegionFinder, Regions, Reply, Stretch
from hfload.chat.turns.sampling import Sample, TurnSampler

__all__ = [
    "TAG",
    "Ending",
    "Header",
    "RegionFinder",
    "Regions",
    "Reply",
    "Sample",
    "Stretch",
    "TurnFormat",
    "TurnSampler",
    "Turns",
    "atoms",
    "offset_after_visible",
]
