"""Read what a model wrote into events, and into a message.

Sampled ids or text come in, with the `ReplyFormat` that chat/profile/ has learned. No model has code of its own. One id
goes this way, and what each step finds is yielded back up the same way:

    parser.py        the way in: decodes the id to marked text, and cuts that at a stop
    reader.py        passes text on as reasoning or content, and obeys markers
    calls.py         reads a row of calls, and judges and streams each
    call_bodies.py   reads one call's name and arguments, with literals.py for values, and yields reports.py
    arguments.py     types an argument by its schema, and writes it as JSON
    events.py        what comes out, and the `Response` and `Delta` that are made of it

They stand on these:

    cursor.py        lets a generator read a text that is still arriving; start here to change any of them
    start.py         where the prompt leaves the reply
    patterns.py      the format as patterns, made with markers.py
    offer.py         the tools and settings that a reply must keep to, checked by validation.py
    problems.py      the problems that only the whole reply shows
"""
