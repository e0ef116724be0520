"""The wire formats: OpenAI's Chat Completions and Responses, and Anthropic's Messages, each in a file of its own.

In:    bodies.py reads a request by the table at the top of its API's file, which wire_format.py describes.
Out:   answer.py divides a reply into parts for the writer at the end of that file, which writing.py describes.
"""

from hfload.apis.bodies import read_body

__all__ = ["read_body"]
