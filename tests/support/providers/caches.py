"""How much of a request each kind of prompt cache would have served, given the requests before it."""

import json

from tests.support.providers.script import blocks_of

LOOK_BACK = 20


def by_prefix(requests):
    """As in DeepSeek, vLLM and llama.cpp: any start that an earlier request had."""
    *earlier, last = map(blocks_in, requests)
    return _share(last, [blocks[:end] for blocks in earlier for end in range(len(blocks) + 1)])


def by_marks(requests):
    """As in Anthropic: written at each mark, and found from a mark at most 20 blocks after it."""
    *earlier, last = requests
    written = [blocks_in(request)[:end] for request in earlier for end in _marks(request, "cache_control")]
    marks = _marks(last, "cache_control")
    near = [blocks for blocks in written if any(0 <= end - len(blocks) < LOOK_BACK for end in marks)]
    return _share(blocks_in(last), near)


def by_breakpoints(requests):
    """As in OpenAI's current models: written at each breakpoint and at the last message."""
    *earlier, last = requests
    written = [
        blocks_in(request)[:end]
        for request in earlier
        for end in (*_marks(request, "prompt_cache_breakpoint"), None)
    ]
    return _share(blocks_in(last), written)


def blocks_in(request):
    """What the model reads, in order, without marks."""
    ignored = ("cache_control", "prompt_cache_breakpoint")
    return [json.dumps({k: v for k, v in block.items() if k not in ignored}) for block in _blocks(request)]


def _blocks(request):
    yield from request.body.get("tools", ())
    yield from blocks_of(request.body.get("system") or request.body.get("instructions"))

    for message in request.messages:
        yield from message.get("tool_calls", ())
        for block in blocks_of(message.get("content")) if "call_id" not in message else [message]:
            yield {**block, "role": message["role"], "type": block["type"].removeprefix("input_")}


def _marks(request, field):
    return [end for end, block in enumerate(_blocks(request), 1) if field in block]


def _share(blocks, entries):
    found = max((entry for entry in entries if blocks[: len(entry)] == entry), key=len, default=[])
    return len("".join(found)) / len("".join(blocks))
