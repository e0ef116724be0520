"""The workloads of benchmark.py that time grammars in xgrammar, beside its built-in tag for the same calls.

It takes the same arguments as compared.py, and prints a line of JSON. The model gives only the vocabulary.
"""

import json
import statistics
import sys
import time

import xgrammar

import hfload

TOOLS = 20
ROUNDS = 7
QUESTION = [{"role": "user", "content": "Hi"}]
CHATML = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}{% set f = call.function %}<tool_call>\nBODY\n</tool_call>{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TAGGED = (
    "<function={{ f.name }}>\n{% for key, value in f.arguments.items() %}<parameter={{ key }}>\n"
    "{{ value if value is string else value | tojson }}\n</parameter>\n{% endfor %}</function>"
)
# By the name of xgrammar's tag.
TEMPLATES = {"qwen_3": CHATML.replace("BODY", "{{ f | tojson }}"), "qwen_3_coder": CHATML.replace("BODY", TAGGED)}


def new_tools(round):
    """Tools whose names and keys no earlier round had."""
    tools = []
    for number in range(TOOLS):
        own = f"{round}_{number}"
        properties = {
            f"path_{own}": {"type": "string"},
            f"query_{own}": {"type": "string"},
            f"limit_{own}": {"type": "integer"},
            f"mode_{own}": {"type": "string", "enum": ["fast", "slow", own]},
            f"tags_{own}": {"type": "array", "items": {"type": "string"}},
        }
        parameters = {"type": "object", "properties": properties, "required": list(properties)[:2]}
        tools.append({"type": "function", "function": {"name": f"tool_{own}", "parameters": parameters}})
    return tools


def cpu_timed(function, *arguments):
    """The function's result, and the milliseconds of CPU time that it took."""
    began = time.process_time()
    return function(*arguments), (time.process_time() - began) * 1000


def grammar(model, folder):
    """Compiling the tag of 20 new tools on one thread, against the built-in tag; and making it."""
    lines = []
    for name, template in TEMPLATES.items():
        tokenizer = hfload.load(model, chat_template=template)
        vocabulary = xgrammar.TokenizerInfo(list(tokenizer.token_bytes), stop_token_ids=sorted(tokenizer.stop_ids))
        our_compiler, their_compiler = (xgrammar.GrammarCompiler(vocabulary, max_threads=1) for _ in range(2))
        rounds = []
        for round in range(ROUNDS):
            tools = new_tools(round)
            tag, making = cpu_timed(tokenizer.structural_tag, tokenizer.tokenize_messages(QUESTION, tools=tools))
            _, ours = cpu_timed(our_compiler.compile_structural_tag, json.dumps(tag))
            built_in = xgrammar.get_model_structural_tag(name, tools).model_dump_json()
            _, theirs = cpu_timed(their_compiler.compile_structural_tag, built_in)
            rounds.append((ours, ours / theirs, making))
        ours, ratio, making = map(statistics.median, zip(*rounds, strict=True))
        lines.append(f"{name}: {ours:.0f} ms, {ratio:.2f} times the built-in tag, after {making:.0f} ms to make it")
    return "; ".join(lines)


def regrammar(model, folder):
    """Making the tag for a later request that has the same tools."""
    tokenizer = hfload.load(model, chat_template=TEMPLATES["qwen_3"])
    times = []
    for number in range(100):
        chat = tokenizer.tokenize_messages([{"role": "user", "content": f"Task {number}"}], tools=new_tools(0))
        times.append(cpu_timed(tokenizer.structural_tag, chat)[1])
    return f"{statistics.median(times):.2f} ms"


WORKLOADS = {workload.__name__: workload for workload in (grammar, regrammar)}

if __name__ == "__main__":
    _, workload, *arguments = sys.argv[1:]
    print(json.dumps({"text": WORKLOADS[workload](*arguments)}))
