"""Make the grammar that holds a model to a reply which can be read back.

A prompt and what is asked of its reply come in; plain JSON in xgrammar's structural-tag format goes out. It is made
from the same learned format that reads replies, and xgrammar is not imported. From the whole to the parts:

    forcing.py      the way in: checks the options, and finds where the prompt has left the reply
    reply.py        reasoning, then an answer or calls
    calls.py        the calls' markers, names and ids
    bodies.py       one call's arguments, for each of the four kinds of body
    values.py       one value of a JSON schema, as JSON, as Python or as raw text
    schemas.py      $ref, anyOf and allOf -> plain alternatives
    controls.py     control tokens: written as tokens in a marker, and kept out of all text
    nodes.py        the parts of a structural tag
"""
