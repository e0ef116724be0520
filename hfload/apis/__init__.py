"""The wire formats: OpenAI's Chat Completions and Responses, and Anthropic's Messages, each in a file of its own."""

from hfload.apis.bodies import read_body

__all__ = ["read_body"]
