"""A real llama-server with a small model, which speaks all three protocols.

    from tests.support.llama import llama  # noqa: F401

    @pytest.mark.parametrize("provider", PROVIDERS)
    async def test_it(llama, provider):
        model = llama.model(provider)       # or llama.config(provider), for a gateway's TOML file

The fixture starts a server for each test module that imports it. The model writes some tens of tokens a
second. Offered a tool `weather(city)`, it calls it when asked "What is the weather in Oslo?".
"""

import os
import socket
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest
from attrs import frozen

from tests.support.prepare_llama import WEIGHTS, find_server
from turnkeep.actors.models.choice import choose_model

CONTEXT_WINDOW = 4096
START_SECONDS = 120

CHOICES = {
    "openai": {"name": "openai:smollm2"},
    "responses": {"name": "openai:smollm2", "api": "responses"},
    "anthropic": {"name": "anthropic:smollm2"},
}

# So small a model calls a tool only after it has seen a few examples, and when no metadata distracts it.
TEMPLATE = r"""
{%- macro say(role, text) %}{{ '<|im_start|>' + role + '\n' + text + '<|im_end|>\n' }}{% endmacro -%}
{%- macro use(name, arguments) -%}
  {{ '<tool_call>\n{"name": "' + name + '", "arguments": ' + (arguments | tojson) + '}\n</tool_call>' }}
{%- endmacro -%}
{%- if tools -%}
  {{ say('system', 'You can call these tools:\n' + (tools | tojson)) }}
  {%- for city, sky in [('Paris', 'sunny'), ('Lima', 'foggy'), ('Cairo', 'hot')] -%}
    {{ say('user', 'What is the weather in ' + city + '?') }}
    {{- say('assistant', use('weather', {'city': city})) }}
    {{- say('user', '<tool_response>\n' + sky + '\n</tool_response>') }}
    {{- say('assistant', 'It is ' + sky + ' in ' + city + '.') }}
  {%- endfor -%}
{%- endif -%}
{%- for message in messages -%}
  {%- if message.role == 'tool' -%}
    {{ say('user', '<tool_response>\n' + message.content + '\n</tool_response>') }}
  {%- else -%}
    {{ '<|im_start|>' + message.role + '\n' + (message.content or '').split('/>\n')[-1].strip() }}
    {%- for made in message.tool_calls or [] -%}
      {{ use(made.function.name, made.function.arguments) }}
    {%- endfor -%}
    {{ '<|im_end|>\n' }}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif -%}
"""


@frozen
class Llama:
    base_url: str

    def model(self, provider, **settings):
        defaults = {"base_url": self.base_url, "api_key": "", "max_output_tokens": 48}
        return choose_model(**CHOICES[provider] | defaults | settings)

    def config(self, provider):
        fields = CHOICES[provider] | {"base_url": self.base_url}
        return "[model]\n" + "".join(f'{name} = "{value}"\n' for name, value in fields.items())


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not (find_server() and WEIGHTS.exists()):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("No model server. Run: python -m tests.support.prepare_llama")

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    command = [find_server(), "--model", WEIGHTS, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", str(CONTEXT_WINDOW), "--n-predict", "96", "--temp", "0"]
    command += ["--parallel", "1", "--threads", "1", "--jinja", "--chat-template", TEMPLATE]

    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            wait_until_healthy(server, f"http://127.0.0.1:{port}/health", log)
            yield Llama(f"http://127.0.0.1:{port}/v1")
        finally:
            server.kill()


def wait_until_healthy(server, url, log):
    deadline = time.monotonic() + START_SECONDS
    with httpx2.Client(trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                if client.get(url).is_success:
                    return
            time.sleep(0.1)

    pytest.fail(f"llama-server did not start:\n{log.read_text(errors='replace')[-3000:]}")
