"""Drive the real SmolLM2 with hfload: through AutoTokenizer, then through the agent loop in docs/replies.md.

Needs torch and transformers, so it is not among the tests.
"""

import re
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import hfload

ROOT = Path(__file__).resolve().parent.parent
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME)


def sample(ids, stop_ids):
    inputs = torch.tensor([ids])
    output = model.generate(
        inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=80, eos_token_id=sorted(stop_ids)
    )
    return output[0, len(ids) :].tolist()


tokenizer = hfload.AutoTokenizer.from_pretrained(NAME)
question = [{"role": "user", "content": "What is the capital of France?"}]
inputs = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt").to(model.device)
print("AutoTokenizer:", tokenizer.decode(model.generate(**inputs, max_new_tokens=80)[0, inputs.input_ids.shape[1] :]))

page = {}
exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/replies.md").read_text(encoding="utf-8"), re.DOTALL)[1], page)
# SmolLM2-135M's own template takes no tools. The fixture's does, and two examples teach the model its format.
template = (ROOT / "fixtures/templates/chat.jinja").read_text(encoding="utf-8")
tok = hfload.load(NAME, chat_template=template.replace("<|turn|>", "<|im_start|>").replace("<|end|>", "<|im_end|>"))
examples = [
    message
    for city, sky in (("Paris", "grey"), ("Rome", "sunny"))
    for message in (
        {"role": "user", "content": f"What is the weather in {city}?"},
        {"role": "assistant", "tool_calls": [{"name": "weather", "arguments": {"city": city}}]},
        {"role": "tool", "content": {"city": city, "sky": sky}},
        {"role": "assistant", "content": f"The sky in {city} is {sky}."},
    )
]
messages = [*examples, {"role": "user", "content": "What is the weather in Oslo?"}]
answer, episode = page["run_agent"](tok, sample, messages, [page["weather"]])
print("Agent loop:", answer)
print("Trained:", tok.decode([label for label in episode.labels if label != -100], include_special=True))
