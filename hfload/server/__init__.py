"""`hfload serve`: a request of any of the three APIs in, its answer out, with an engine between that knows only ids.

app.py                  HTTP: the paths, who may ask, and sending an answer or an error
generation.py           one request's way: prompt, grammar, engine, answer, and what is kept of it
engine_client.py        HTTP to an engine, its errors, and the check of its vocabulary
llama_cpp.py, vllm.py   each engine's requests and replies

It needs the extra `serve`.
"""
