"""hfload in front of the real llama-server."""

from support import U

import hfload


def test_the_engine_continues_a_prompt_of_ours(llama_server):
    tok = hfload.load(llama_server.gguf)
    messages = [U("What is the capital of France?")]
    chat = tok.tokenize_messages(messages)
    prompt = llama_server.post("/apply-template", messages=messages)["prompt"]
    assert chat.ids == llama_server.post("/tokenize", content=prompt)["tokens"]

    reply = llama_server.post("/completion", prompt=chat.ids, n_predict=10, temperature=0, return_tokens=True)
    assert "Paris" in tok.decode(reply["tokens"])
