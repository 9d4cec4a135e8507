"""A real Ollama with a small model, in its own format and in OpenAI's."""

import os
import socket
import subprocess
import time

import httpx
import pytest

from ampere import Limits, Message, Observation, Recollection, ToolRequest
from tests.relay.providers.test_contract import Finder, Found
from tests.relay.providers.ways import Talker, Way, streamed_and_whole, talker
from tests.support.downloads import OLLAMA, SERVED, folder_of
from tests.support.shop import Said

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not OLLAMA, reason="needs Ollama")]

MODELFILE = '''FROM ./weights
TEMPLATE """<|im_start|>system
{{ .System }}{{ if .Tools }}
Functions: {{ range .Tools }}{{ .Function.Name }} {{ end }}{{ end }}<|im_end|>
{{ range .Messages }}{{ if eq .Role "assistant" }}<|im_start|>assistant
{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", \
"arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ else }}{{ .Content }}{{ end }}\
<|im_end|>
{{ else if ne .Role "system" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
'''


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    (home / "weights").mkdir()
    for file in folder_of(SERVED).iterdir():
        if file.is_file():
            (home / "weights" / file.name).write_bytes(file.read_bytes())  # it follows no link
    (home / "Modelfile").write_text(MODELFILE)
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    env = {"PATH": os.environ["PATH"], "HOME": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    quiet = {"env": env, "cwd": home, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([OLLAMA, "serve"], **quiet) as server:
        try:
            while server.poll() is None and not is_up(host):
                time.sleep(0.1)
            subprocess.run([OLLAMA, "create", "small"], check=True, **quiet)
            yield f"http://{host}"
        finally:
            server.terminate()


def is_up(host):
    try:
        return httpx.get(f"http://{host}").is_success
    except httpx.TransportError:
        return False


@pytest.fixture(params=["ollama_chat", "openai"])
def way(request, address):
    where = {"api_base": f"{address}/v1", "api_key": "none"}
    where = where if request.param == "openai" else {"api_base": address}
    return Way(request.param, f"{request.param}/small", where | {"temperature": 0, "seed": 1})


class Shown(Finder):
    """Look up the order, and say what its item is."""

    settings = {"max_tokens": 80}

    async def observe(self, ctx, perception, recollection):
        examples = []
        for order, item in ("K55", "tent"), ("M90", "pillow"):
            examples += [
                Message("user", f"What is in order {order}?"),
                Message(
                    "assistant", calls=(ToolRequest(order, "look_up", f'{{"order": "{order}"}}'),)
                ),
                Message("tool", f"{order} is a {item}", answers=order),
                Message("assistant", f"It is a {item}."),
            ]
        return Observation(perception, Recollection(history=examples))


@streamed_and_whole
async def test_an_agent_with_a_tool_and_a_typed_output_completes(way, streamed):
    """The model answers in words, as its examples do, until it is held to the schema."""
    asked = Said(text="What is in order A17?")
    got = await way.ask(Shown(), asked, streamed=streamed, limits=Limits(reasks=1))
    assert isinstance(got.run.output, Found), got.run.reason
    assert [call.result for call in got.trace.tool_calls] == ["A17 is a kettle"]


async def test_a_reply_is_the_same_streamed_and_a_cut_one_is_marked(way):
    asked, agent = Said(text="Tell me a long story."), talker(Talker, settings={"max_tokens": 8})
    whole, streamed = [await way.ask(agent, asked, streamed=it) for it in (False, True)]
    assert whole.run.output == streamed.run.output == streamed.shown()
    assert (whole.run.incomplete, streamed.run.incomplete) == (True, True)
    assert whole.trace.usage == streamed.trace.usage and whole.trace.usage.output_tokens == 8
