"""Measure `hfload serve` in front of a scripted engine. It reads /proc, so it needs Linux.

    python scripts/benchmarks/serving.py [--model DIR_OR_HUB_ID]

The engine speaks as llama-server does, and sends each token by itself, which is what costs the server most. It and the
clients run in this process, and only the server's own process is measured.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web
from inputs import help_paragraphs, long_chat

import hfload

QUESTION = [{"role": "user", "content": "Tell me about Python."}]
BODIES = {
    "/v1/chat/completions": {"messages": QUESTION},
    "/v1/responses": {"input": QUESTION},
    "/v1/messages": {"messages": QUESTION, "max_tokens": 32_000},
}
REPLY_TOKENS = 300
SECONDS_PER_TOKEN = 0.025
CPU_STREAMS = (50, 200)  # the fewer, the more each token pays for waking the process
MEMORY_STREAMS = 200
MEMORY_ROUNDS = 5
STALL_STREAMS = 20


async def start_engine(tok, prose):
    """Returns its runner. All streams get their next token at one tick, as from an engine's batch."""
    ids = [*tok.encode(prose[:10_000].encode("ascii", "ignore").decode(), add_bos=False)[:REPLY_TOKENS], tok.eos_id]
    chunks = [{"content": "", "tokens": [id], "stop": False, "tokens_predicted": n} for n, id in enumerate(ids, 1)]
    chunks.append({"tokens": [], "stop": True, "stop_type": "eos"})
    frames = [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks]

    async def complete(request):
        await request.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with suppress(ConnectionResetError):  # the server has all the tokens that it wants
            for frame in frames:
                await asyncio.sleep(SECONDS_PER_TOKEN - time.monotonic() % SECONDS_PER_TOKEN)
                await response.write(frame)
        return response

    async def props(request):
        return web.json_response({"default_generation_settings": {"n_ctx": 1_000_000}})

    app = web.Application(client_max_size=1 << 26)
    app.add_routes([web.post("/completion", complete), web.get("/props", props)])
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    return runner


async def stream(session, path, body):
    """The time at which each piece of the answer arrived."""
    arrivals, last_pieces = [], b""
    async with session.post(path, json={**body, "stream": True}, raise_for_status=True) as response:
        async for piece in response.content.iter_any():
            arrivals.append(time.monotonic())
            last_pieces = last_pieces[-20_000:] + piece
    assert any(end in last_pieces for end in (b"[DONE]", b"response.completed", b"message_stop"))
    return arrivals


def streams(session, count, path="/v1/chat/completions"):
    return asyncio.gather(*(stream(session, path, BODIES[path]) for _ in range(count)))


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, fields[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


async def cpu(session, server, count):
    print(f"CPU for a streamed token, requests included: {count} streams of {REPLY_TOKENS} tokens")
    await streams(session, count)  # starts the server's threads
    for path in BODIES:
        before = cpu_seconds(server)
        answers = await streams(session, count, path)
        tokens = count * REPLY_TOKENS
        microseconds = (cpu_seconds(server) - before) / tokens * 1e6
        print(f"  {path:22}{microseconds:5.0f} µs   ({tokens / sum(map(len, answers)):.1f} tokens arrived at a time)")


async def memory(session, server):
    sizes = []
    for _ in range(MEMORY_ROUNDS):
        await streams(session, MEMORY_STREAMS)
        sizes.append(f"{megabytes(server):.0f}")
    print(f"Memory after each round of {MEMORY_STREAMS} streams at once: {', '.join(sizes)} MB")


async def stall(session, prose):
    def longest_gap(answers):
        return max(later - earlier for arrivals in answers for earlier, later in pairwise(arrivals)) * 1000

    alone = longest_gap(await streams(session, STALL_STREAMS))
    others = streams(session, STALL_STREAMS)
    body = json.dumps({"messages": long_chat(prose), "max_tokens": 1})
    await asyncio.sleep(1)
    began = time.monotonic()
    async with session.post(
        "/v1/chat/completions", data=body, headers={"Content-Type": "application/json"}
    ) as response:
        tokens = (await response.json())["usage"]["prompt_tokens"]
    milliseconds = (time.monotonic() - began) * 1000
    beside = longest_gap(await others)
    print(f"Longest gap in {STALL_STREAMS} streams with a token each {SECONDS_PER_TOKEN * 1000:.0f} ms:")
    print(f"  {alone:.0f} ms alone")
    print(f"  {beside:.0f} ms beside a new prompt of {tokens:,} tokens, which took {milliseconds:.0f} ms")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = parser.parse_args().model
    prose = " ".join(help_paragraphs())
    engine = await start_engine(hfload.load(model), prose)
    url = f"http://127.0.0.1:{engine.addresses[0][1]}"
    # Rollouts fill their bound in the first round, so that any later growth is a leak.
    options = ["--llama-cpp", url, "--port", "0", "--json", "--rollout-memory", "1"]
    command = [sys.executable, "-m", "hfload", "serve", model, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            address = json.loads(await asyncio.to_thread(server.stdout.readline))["url"]
            async with aiohttp.ClientSession(address, connector=aiohttp.TCPConnector(limit=0)) as session:
                for count in CPU_STREAMS:
                    await cpu(session, server, count)
                await memory(session, server)
                await stall(session, prose)
        finally:
            server.kill()
            await engine.cleanup()


if __name__ == "__main__":
    uvloop.run(main())
