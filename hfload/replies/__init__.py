"""Read what a model wrote into events, and into a message.

Sampled ids or text come in, with the `ReplyFormat` that chat/profile/ has learned. No model has code of its own. One id
goes this way, which `EventParser.push` shows:

    decode     parser.py        the id becomes *marked* text, in which a control token is one character (alphabet.py in
                                chat/profile/), so that text which spells the token cannot pass for it
    stop       parser.py        that text is cut at a stop token, or at a stop of the caller's
    read       reader.py        passes text on as reasoning or content, and obeys markers. At a call's it goes down to
               calls.py         which reads a row of calls, and for each goes down to
               call_bodies.py   which reads the name and the arguments, with literals.py and quotations.py for values
    events     reports.py       what those two find is yielded back up as reports
               calls.py         judges the reports, and makes events of them; arguments.py types a value and writes JSON
               reader.py        gives each event its position among the ids
    API form   events.py        folds events into a `Response` or a `Delta`, as apis/answer.py does into an API's own

The steps of reading are generators that wait where the text ends, so the next id goes on in the innermost of them.

They stand on these:

    cursor.py        lets a generator read a text that is still arriving; start here to change any of them
    start.py         where the prompt leaves the reply
    patterns.py      the format as patterns, made with markers.py
    offer.py         the tools and settings that a reply must keep to, checked by validation.py
    problems.py      the problems that only the whole reply shows
"""
