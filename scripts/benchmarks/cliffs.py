"""The workloads of benchmark.py that compare hfload with itself: an awkward request against an easy one.

It takes the same arguments as compared.py, and prints a line of JSON.
"""

import json
import statistics
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

from measuring import peak_megabytes, read, timed

import hfload

THREADS = 8
REPEATS = 1000
STREAMED_IDS = 3000
QUESTION = [{"role": "user", "content": "Hi"}]
PROPERTIES = {"text": {"type": "string"}, "rows": {"type": "array"}}
TOOL = {"name": "write", "description": "Write a file", "parameters": {"type": "object", "properties": PROPERTIES}}


def prose(folder):
    return " ".join(message["content"] for message in json.loads(read(f"{folder}/turn.json"))["messages"])


def escape(model, folder):
    """The first request that needs escaping, from several threads at once, against a load."""
    tokenizer, load_seconds = timed(hfload.load, model)
    tokenizer.tokenize_messages(QUESTION)
    before = peak_megabytes()
    messages = [{"role": "user", "content": f"What is {tokenizer.config.eos_token}?"}]
    with ThreadPoolExecutor(THREADS) as pool:
        _, seconds = timed(lambda: list(pool.map(tokenizer.tokenize_messages, [messages] * THREADS)))
    growth = peak_megabytes() - before
    return (
        f"{seconds * 1000:.1f} ms for {THREADS} threads, {seconds / load_seconds:.1%} of a load; {growth:.0f} MB more"
    )


def variable(model, folder):
    """A variable that differs on each request, against no variable: one that is not read, and one that is printed."""
    warnings.simplefilter("ignore", hfload.HfloadWarning)
    tokenizer = hfload.load(model)
    greeting = "{% if user_name is defined %}You talk to {{ user_name }}.{% endif %}"
    printing = hfload.load(model, chat_template=greeting + tokenizer.config.templates["default"].text)
    messages = [{"role": "system", "content": "Be brief."}, *QUESTION]

    def ratio(tokenizer):
        plain = []
        varied = []
        for number in range(REPEATS):
            variables = {"user_name": f"User {number}"}
            plain.append(timed(tokenizer.tokenize_messages, messages)[1])
            varied.append(timed(lambda given: tokenizer.tokenize_messages(messages, variables=given), variables)[1])
        return statistics.median(varied) / statistics.median(plain)

    return f"unread: {ratio(tokenizer):.2f} times a plain request; printed: {ratio(printing):.2f}"


def extend(model, folder):
    """Round 300 of a rollout against round 30, with a user's message after each reply, and with a tool's result."""
    tokenizer = hfload.load(model)
    text = prose(folder)
    lines = []
    for role, tools in (("user", None), ("tool", [TOOL])):
        if tools and "tool_calls" not in tokenizer.config.templates["default"].text:
            continue
        chat = tokenizer.tokenize_messages(QUESTION, tools=tools)
        times = []
        for number in range(310):
            piece = text[number * 400 : (number + 1) * 400].strip()
            reply = {"role": "assistant", "content": piece}
            if tools:
                reply = {"role": "assistant", "tool_calls": [{"name": "write", "arguments": {"text": piece}}]}
            sampled = [id for id in tokenizer.tokenize_messages([*QUESTION, reply], tools=tools).labels if id >= 0]
            chat, seconds = timed(tokenizer.extend, chat, sampled, [{"role": role, "content": piece}])
            times.append(seconds * 1000)
        early = statistics.median(times[20:40])
        late = statistics.median(times[290:310])
        lines.append(f"{role}: {early:.2f} ms, then {late:.2f} ms at {len(chat.ids):,} ids, {late / early:.1f} times")
    return "; ".join(lines)


def stream(model, folder):
    """The time for each id of a long reply that is pushed into a parser."""
    tokenizer = hfload.load(model)
    chat = tokenizer.tokenize_messages(QUESTION, tools=[TOOL])
    text = prose(folder)[: STREAMED_IDS * 10]
    rows = [{"id": number, "word": word} for number, word in enumerate(text.split())]

    def call(arguments):
        return "<tool_call>\n" + json.dumps({"name": "write", "arguments": arguments}, ensure_ascii=False)

    def seconds(reader, ids):
        return timed(lambda: [reader.push(id) for id in ids])[1]

    lines = []
    for name, reply in (("text", text), ("a string", call({"text": text})), ("nested JSON", call({"rows": rows}))):
        ids = tokenizer.encode(reply)[:STREAMED_IDS]
        parsers = [tokenizer.response_parser(prompt=chat, stream_arguments=True) for _ in range(15)]
        median = statistics.median(seconds(parser, ids) for parser in parsers)
        lines.append(f"{name}: {median / len(ids) * 1e6:.1f} µs")
    return "; ".join(lines)


def scaling(model, folder):
    """What ten times the messages, or ten times the text, costs with masks and without the cache."""
    tokenizer = hfload.load(model, cache_bytes=0)
    text = prose(folder)

    def cost(count, size):
        starts = [index * size % (len(text) - size) for index in range(count)]
        messages = [
            {"role": ("user", "assistant")[n % 2], "content": text[at : at + size].strip()}
            for n, at in enumerate(starts)
        ]

        def run():
            chat = tokenizer.tokenize_messages(messages)
            return chat.labels, chat.message_indices

        seconds = min(timed(run)[1] for _ in range(7))
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak

    ratios = []
    for name, small, large in (("messages", (500, 200), (5000, 200)), ("text", (20, 5000), (20, 50_000))):
        before, after = cost(*small), cost(*large)
        ratios.append(f"10x {name}: {after[0] / before[0]:.1f}x time, {after[1] / before[1]:.1f}x memory")
    return "; ".join(ratios)


WORKLOADS = {workload.__name__: workload for workload in (escape, variable, extend, stream, scaling)}

if __name__ == "__main__":
    _, workload, *arguments = sys.argv[1:]
    print(json.dumps({"text": WORKLOADS[workload](*arguments)}))
