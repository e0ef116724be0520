"""Read what a model wrote into a message.

A chat template and sampled ids (or text) come in; a `Response`, or a `Delta` for each id, goes out. No model has code
of its own. Once for each template, its format is learned:

    samples.py          render sample replies, whose every part is a known word
    learning.py         what stands around those words -> ReplyFormat
    call_learning.py    the same for tool calls -> CallFormat
    body_learning.py    the same for one call's name and arguments -> one of four kinds of body
    format.py           the result, as frozen values of plain text
    markers.py          a marker as it is printed -> a pattern for it as models write it
    patterns.py         ReplyFormat -> the markers to look for in text and in reasoning
    call_patterns.py    CallFormat -> what reads calls, and the slips that it allows

Then each reply is read:

    reading.py          the way in: keeps the learned formats, and starts a reply from its prompt
    parser.py           ids or text in, Response and Delta (response.py) out
    alphabet.py         writes each control token as one character, so that text cannot pass for it
    ending.py           cuts the text at a stop token or a stop string
    cursor.py           lets all that follows read a text that is still arriving; start here to change any of it
    reader.py           passes text on to the content or the reasoning (text.py), and obeys markers
    call_run.py         reads a row of calls, and types their arguments (argument_types.py) by the tools (offer.py)
    calls.py            reads one call, with literals.py for its values, and reports to a watcher.py
    draft.py            the watcher: judges whether it is a call, and streams it with fragments.py
    verdict.py          the problems that only the whole reply shows, with lookalikes.py; slips.py has the notes
"""
