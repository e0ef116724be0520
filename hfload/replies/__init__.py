"""Read what a model wrote into a message, and continue a rollout from its ids.

A chat template and sampled ids (or text) come in; a `Response`, or a `Delta` for each id, goes out. No model has code
of its own. Once for each template, its format is learned:

    samples.py          render sample replies, whose every part is a known word
    learning.py         what stands around those words -> ReplyFormat
    call_learning.py    the same for tool calls -> CallFormat
    body_learning.py    the same for one call's name and arguments -> one of four kinds of body
    format.py           the result, as frozen values of plain text
    patterns.py         ReplyFormat -> regular expressions

Then each reply is read:

    reading.py          the way in: keeps the learned formats, and starts a reply from its prompt
    parser.py           ids or text in, Response and Delta (response.py) out
    alphabet.py         writes each control token as one character, so that text cannot pass for it
    reader.py           the state machine: in text, in reasoning, in a call, after a call
    calls.py            reads one call, with literals.py for its values and argument_types.py for their types
    rollout.py          appends the reply and the next messages to the prompt's ids
"""
