"""World views, and a brain with an HTTP client."""

import asyncio
import json
import re
from contextlib import asynccontextmanager, contextmanager

from ampere.testing import ScriptedModel
from ampere_gamebrain import GameBrain
from tests.support.browser import client_of
from tests.support.shop import start

HURRY = [
    {"id": "hurry:none", "action": "Wait"},
    {"id": "hurry:now", "action": "Hurry", "effects": {"energy_reserves": -40}},
]
ALPHAX = """; Rules made up for these tests
#RULES
3,  ; not a fact

#TECHNOLOGY
Soil Lore,   Soil,  0, 1, 2, 3, None,  None, 000000000
Café Society, Cafe, 4, 3, 2, 1, Soil,  None, 000000001
deleted,     delete, 0, 0, 0, 0, Disable, Disable, 000000000

#CHASSIS
Walker,M1,Walker,M1,Walker,M1,Walker,M1, 1, 0, 0, 0, 1, 1, None, Big,M1,Big,M1,

#REACTORS
Boiler, Boiler, 1, None,

#WEAPONS
Sling, Sling, 2, 0, 3, -1, Soil, ; a stone's throw

#DEFENSES
Felt, Felt, 2, 2, 2, Cafe,

#ABILITIES
Night Eyes, 1, Soil, Eyes, 000000111111, Sees in the dark

#UNITS
2
Diggers, Walker, Spade, Felt, 9, 0, 0, Soil, -1, 00000000
Ghosts,  Walker, Sling, Felt, 0, 0, 0, Disable, -1, 00000000

#FACILITIES
Granary,    4, 1, Soil, Disable, Stores food, and keeps it dry
Great Hall, 20, 0, Cafe, Disable, Everyone is happy, 0, 1, -1, 0, 2,

#SOCIO
GROWTH, POLICE
GROWTH, POLICE
Politics, Values
Frontier, None,
Council,  Cafe, ++GROWTH, -POLICE
Junta,    Disable,
None,     None,
Thrift,   Soil, ---GROWTH
# ; the end
"""


def view(**changes):
    """The engine would build Diggers, which are not the first option."""
    return {
        "engine": "thinker",
        "scope": "base",
        "surface_id": "base.production",
        "turn": 70,
        "faction": "Greens",
        "faction_id": 1,
        "base_id": 4,
        "base": "Landing",
        "metrics": {"energy_reserves": 100, "energy_income": 8, "base_count": 5},
        "action_space": [
            {"id": "unit:0", "action": "Settlers"},
            {"id": "unit:1", "action": "Diggers"},
            {"id": "facility:3", "action": "Granary"},
        ],
        "native_choice": 1,
        "decision_deadline_ms": 0,
    } | changes


def hurry(**changes):
    given = {"surface_id": "base.hurry", "action_space": HURRY, "native_choice": "hurry:none"}
    return view(**given | changes)


def says(*ids, **rest):
    return json.dumps({"choices": [{"action_id": id, "reason": "Why not."} for id in ids], **rest})


def model(*replies, **options):
    return ScriptedModel(replies, **options)


def chosen(orders):
    return [choice["action_id"] for choice in orders["choices"]]


class Engine:
    """Talks to a brain as a game does."""

    def __init__(self, brain, url, client):
        self.brain, self.url, self.client = brain, url, client

    async def post(self, path, body=None, status=200):
        response = await self.client.post(path, json=body or {})
        assert response.status_code == status, response.text
        return response.json()

    async def get(self, path):
        return (await self.client.get(path)).raise_for_status().json()

    async def decide(self, given):
        return chosen(await self.post("decide", given))

    async def last(self):
        """The latest decision's record, and the view that the brain saw."""
        await self.brain.coverage()
        (newest,) = (await self.get("dashboard/api/decisions?limit=1"))["decisions"]
        whole = await self.get(f"dashboard/api/decisions/{newest['position']}")
        return whole["record"], whole["world_view"]

    async def question(self):
        while not (inbox := await self.brain.runtime.inbox()):
            await asyncio.sleep(0.01)
        return inbox[0]

    def ask(self, given):
        return asyncio.create_task(self.post("decide", given))


@asynccontextmanager
async def engine(db=":memory:", **settings):
    async with GameBrain(db, **settings) as brain, brain.serve(0) as url, client_of(url) as client:
        yield Engine(brain, url, client)


async def send_raw(url, body, headers=b""):
    port = int(re.search(r":(\d+)", url)[1])
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = b"POST /decide HTTP/1.0\r\n%sContent-Length: %d\r\n\r\n" % (headers, len(body))
    writer.write(head + body)
    return reader, writer


async def over_http_1_0(url, body, headers=b""):
    """As Thinker does: read to the end, and take the first action id in sight."""
    reader, writer = await send_raw(url, body, headers)
    reply = await reader.read()
    writer.close()
    assert reply.split()[1] == b"200" and b"chunked" not in reply
    return re.search(rb'"action_id":\s*"([^"]*)"', reply)[1].decode()


@contextmanager
def serving(*options, cwd, **more):
    """The command's process, and its address."""
    with start("gamebrain", "serve", "--port", 0, *options, cwd=cwd, **more) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield process, line.split()[-1]
        finally:
            process.kill()
