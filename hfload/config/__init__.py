"""The read and resolve stages: what a model's files say, and what they come to together.

`ModelFiles` comes in. `readers.read` turns each file into a `PartialConfig`, without looking at any other file.
`resolve` ranks those by one table, and a `Config` goes out, which also records where each value came from.
"""

from hfload.config.fields import ABSENT, AddedToken, Config, PartialConfig, Setting, TemplateSource
from hfload.config.precedence import resolve

__all__ = ["ABSENT", "AddedToken", "Config", "PartialConfig", "Setting", "TemplateSource", "resolve"]
