"""The read and resolve stages."""

from hfload.config.fields import ABSENT, AddedToken, Config, PartialConfig, Setting, TemplateSource
from hfload.config.precedence import resolve

__all__ = ["ABSENT", "AddedToken", "Config", "PartialConfig", "Setting", "TemplateSource", "resolve"]
