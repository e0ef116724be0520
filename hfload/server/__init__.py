"""`hfload serve`: a request of any of the three APIs in, its answer out, with an engine between that knows only ids.

app.py          HTTP: the paths, who may ask, and sending an answer or an error
generation.py   one request's way: prompt, grammar, engine, answer, and what is kept of it
engines.py      a client for each engine

It needs the extra `serve`.
"""
