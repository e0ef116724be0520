"""The model behind serve.py: transformers on the CPU, with xgrammar for grammars. It needs torch and both of them."""

import json
from collections.abc import Iterator

import torch
import xgrammar
from serve import Job, Token
from transformers import AutoModelForCausalLM

import hfload


class TransformersModel:
    def __init__(self, source: str, tok: hfload.Tokenizer) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        self.size = len(tok.token_bytes)
        pieces = list(tok.token_bytes)
        for id in tok.control_ids:
            pieces[id] = b"\xff" + pieces[id]  # no UTF-8, so the token cannot pass for its text
        self.compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(pieces, stop_token_ids=sorted(tok.stop_ids)))

    @torch.inference_mode()
    def generate(self, job: Job) -> Iterator[Token]:
        """Tokens for as long as they are asked for. Their logprobs are those before grammar and temperature."""
        matcher = None
        if job.grammar:
            matcher = xgrammar.GrammarMatcher(self.compiler.compile_structural_tag(json.dumps(job.grammar)))
        mask = xgrammar.allocate_token_bitmask(1, self.size)
        new_ids = job.prompt_ids
        cache = None
        while True:
            output = self.model(torch.tensor([new_ids]), past_key_values=cache, use_cache=True)
            cache = output.past_key_values
            logprobs = output.logits[0, -1, : self.size].log_softmax(-1)
            scores = logprobs.clone()
            if matcher:
                matcher.fill_next_token_bitmask(mask)
                xgrammar.apply_token_bitmask_inplace(scores, mask, vocab_size=len(scores))
            id = sample(scores, job.temperature)
            if matcher:
                matcher.accept_token(id)
            likeliest = logprobs.topk(job.top_logprobs).indices.tolist()
            yield Token(id, float(logprobs[id]), [Token(other, float(logprobs[other])) for other in likeliest])
            new_ids = [id]


def sample(scores: torch.Tensor, temperature: float) -> int:
    if temperature == 0:
        return int(scores.argmax())
    return int(torch.multinomial((scores / temperature).softmax(-1), num_samples=1))
