"""All that is learned from a template. A `Profile` holds it, and `hfload inspect --json` prints it.

A `Sampler` renders the chats of `samples.py`, whose words no template holds. What is printed around those words shows:

    accepts.py    the forms in which the template takes messages and tools, which are in forms.py
    thinking.py   the variables that switch its reasoning
    turns.py      the headers, endings and stop tokens
    escapes.py    the control tokens, and all else that a caller's text must not become
    replies.py    how a reply is written, and with calls.py its calls; the result is in reply_format.py
    reasoning.py  how to write the reasoning that the template leaves out
"""

from hfload.chat.profile.profile import Capabilities, Profile, capabilities_of
from hfload.chat.profile.reasoning import ReasoningBlock
from hfload.chat.profile.sampler import Sampler, Setup
from hfload.chat.profile.turns import Ending, Header, TurnFormat

__all__ = [
    "Capabilities",
    "Ending",
    "Header",
    "Profile",
    "ReasoningBlock",
    "Sampler",
    "Setup",
    "TurnFormat",
    "capabilities_of",
]
