"""Servers, in this process and in another, and the protocols' own clients."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import openai
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as a2a

from ampere import Runtime
from ampere.serving import Caller, create_app
from ampere.serving.server import serving
from tests.support.browser import client_of
from tests.support.chat_app import Model, Shop
from tests.support.shop import ROOT, ampere, start

APP = ROOT / "tests/support/chat_app.py"
CLIENTS = Path(__file__).parent / "clients"


def by_name(request):
    """A token is "NAME", "NAME@TENANT", or either with "+SCOPE"s."""
    name, *scopes = request.headers.get("authorization", "").removeprefix("Bearer ").split("+")
    name, _, tenant = name.partition("@")
    return Caller(name, scopes or ["chat"], tenant or None) if name else None


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Served:
    def __init__(self, runtime, url, model, agent):
        self.runtime, self.url, self.model, self.agent = runtime, url, model, agent

    def openai(self, token="ada"):
        return openai_client(self.url, token)

    async def post(self, path, body, token="ada", **options):
        async with client_of(self.url, headers=bearer(token) if token else {}) as client:
            return await client.post(path, json=body, **options)

    async def get(self, path, token="ada"):
        async with client_of(self.url, headers=bearer(token) if token else {}) as client:
            return await client.get(path)

    async def ag_ui(self, text, token="ada", agent=None, **more):
        response = await self.post(
            f"agents/{agent or self.agent.name}/ag-ui", ag_ui_input(text, **more), token
        )
        return events_in(response) if response.is_success else response


def ag_ui_input(text, thread="t", id="m1", **more):
    return {
        "threadId": thread,
        "runId": "r",
        "messages": [{"id": id, "role": "user", "content": text}],
        **more,
    }


def events_in(response):
    lines = response.text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def text_in(events):
    return "".join(it["delta"] for it in events if it["type"] == "TEXT_MESSAGE_CONTENT")


def approving(events, **payload):
    (asked,) = events[-1]["outcome"]["interrupts"]
    return [
        {"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True} | payload}
    ]


@asynccontextmanager
async def served(*agents, db=":memory:", model=None, app=None, **options):
    agents, model = agents or [Shop()], model or Model()
    async with Runtime(db, agents=agents, model=model, **options) as runtime:
        made = create_app(runtime, **{"authenticate": by_name} | (app or {}))
        async with serving(made, "127.0.0.1", 0) as address:
            yield Served(runtime, f"http://{address}/", model, agents[0])


class Server:
    """`ampere serve` as a process, which comes back on the same port. `ada` has a token."""

    def __init__(self, folder, db="ampere.db"):
        self.folder, self.db, self.port, self.process = folder, db, 0, None
        self.token = ampere("token", "create", "ada", "--db", db, cwd=folder).stdout.strip()

    def start(self, *options, **env):
        command = "serve", APP, "--port", str(self.port), "--db", self.db, *options
        self.process = start(*command, cwd=self.folder, env={"LEDGER": "ledger", **env})
        line = self.process.stdout.readline()
        assert "http://" in line, self.process.stderr.read()
        self.url = next(word for word in line.split() if word.startswith("http://"))
        self.port = httpx.URL(self.url).port

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def restart(self, **env):
        self.kill()
        self.start(**env)

    @property
    def paid(self):
        return (self.folder / "ledger").read_text().split()


def openai_client(url, token):
    return openai.AsyncOpenAI(base_url=f"{url}v1", api_key=token, http_client=client_of(""))


@asynccontextmanager
async def a2a_client(url, token="ada", agent="Shop", **config):
    async with client_of("", headers=bearer(token)) as http:
        yield await create_client(
            f"{url}agents/{agent}/a2a", ClientConfig(httpx_client=http, **config)
        )


def a2a_message(text, id, **ids):
    message = a2a.Message(message_id=id, role=a2a.ROLE_USER, parts=[a2a.Part(text=text)], **ids)
    return a2a.SendMessageRequest(message=message)


class JsClient:
    def __init__(self, process):
        self._process = process

    async def __call__(self, **command):
        self._process.stdin.write(json.dumps(command).encode() + b"\n")
        return await self.read()

    async def read(self):
        line = await self._process.stdout.readline()
        assert line, (await self._process.stderr.read()).decode()
        return json.loads(line)


@asynccontextmanager
async def js_client(protocol, url, token="ada", thread="t", agent="Shop"):
    if not (shutil.which("node") and (CLIENTS / "node_modules").exists()):
        pytest.skip("needs Node.js, and the clients that `make test-slow` installs")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
    arguments = CLIENTS / "drive.js", protocol, f"{url}agents/{agent}/{protocol}", token, thread
    process = await asyncio.create_subprocess_exec("node", *arguments, **pipes)
    try:
        yield JsClient(process)
    finally:
        process.kill()
        await process.wait()
