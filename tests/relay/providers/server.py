"""A server on loopback that gives scripted replies in any provider's wire format."""

import json
import random
from dataclasses import dataclass, field

from tests.support.loopback import QuietHandler, Server

READ, WRITTEN = 100, 20
SOURCE = {"url": "https://tides.example/oslo", "title": "Tides"}


@dataclass
class Say:
    """A reply. `finish` is stop, length, refusal, filter or pause, and `search` a query."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments), and perhaps an id
    thinking: str = ""
    finish: str = "stop"
    search: str = ""
    cached: int = 0
    reasoning: int = 0
    breaks: bool = False  # its stream stops short, with no error


@dataclass
class Refuse:
    status: int
    body: dict
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Exactly this body, or these events."""

    whole: dict | None = None
    events: list = field(default_factory=list)


class Refused(Exception):
    """The real service would answer this request with status 400."""


def require(condition, why):
    if not condition:
        raise Refused(why)


def calling(name, **arguments):
    return Say(calls=[(name, arguments)])


class Cutter(random.Random):
    """Without a seed it cuts evenly, and takes the first of any habits."""

    def __init__(self, seed=None):
        super().__init__(seed)
        self.is_plain = seed is None

    def pieces(self, text):
        found = []
        while text:
            size = 4 if self.is_plain else self.choice([1, 2, 3, 7, 40])
            found.append(text[:size])
            text = text[size:]
        return found

    def habit(self, *habits):
        return habits[0] if self.is_plain else self.choice(habits)


class Speaker(Server):
    request_queue_size = 128

    def __init__(self, form):
        super().__init__(Handler)
        self.form = form
        self.replies = []  # or a function of the request
        self.requests = []
        self.refusals = []
        self.cutter = Cutter()


class Handler(QuietHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        server, form = self.server, self.server.form
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request)
        server.headers = self.headers
        try:
            require(self.path.partition("?")[0].endswith(form.paths), f"no route {self.path}")
            form.check(request)
            replies = server.replies
            reply = replies(request) if callable(replies) else replies.pop(0)
        except Refused as why:
            server.refusals.append(str(why))
            reply = Refuse(400, {"error": {"type": "invalid_request_error", "message": str(why)}})
        reply = Say(reply) if isinstance(reply, str) else reply
        if isinstance(reply, Refuse):
            self.send(reply.status, "application/json", [json.dumps(reply.body)], reply.headers)
        elif isinstance(reply, Raw) and form.is_stream(self.path, request):
            self.send(200, form.stream_type, form.framed(reply.events, server.cutter))
        elif isinstance(reply, Raw):
            self.send(200, "application/json", [json.dumps(reply.whole)])
        elif form.is_stream(self.path, request):
            events = list(form.events(reply, request, server.cutter))
            events = events[: len(events) * 2 // 3] if reply.breaks else events
            self.send(200, form.stream_type, form.framed(events, server.cutter))
        else:
            self.send(200, "application/json", [json.dumps(form.whole(reply, request))])

    def send(self, status, kind, texts, headers=()):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        data, cutter = "".join(texts).encode(), self.server.cutter
        while data:  # in packets that respect neither lines nor characters
            size = cutter.habit(len(data), 61, 997)
            self.wfile.write(data[:size])
            data = data[size:]


class Format:
    """A subclass also reads a request: its `tools`, its response `schema`, and tools' `results`."""

    stream_type = "text/event-stream"

    def is_stream(self, path, request):
        return request.get("stream")

    def framed(self, events, cutter):
        end, is_ascii = cutter.habit("\n", "\r\n"), cutter.habit(True, False)
        for event in events:
            if "type" in event:
                yield f"event: {event['type']}{end}"
            data = event if event == "[DONE]" else json.dumps(event, ensure_ascii=is_ascii)
            yield f"data: {data}{end}{end}"


def schemas_in(schema):
    """This schema, and each inside it."""
    if isinstance(schema, dict):
        yield schema
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        listed = [part for key in ("anyOf", "oneOf", "prefixItems") for part in schema.get(key, ())]
        for part in [*named, *listed, schema.get("items"), schema.get("additionalProperties")]:
            yield from schemas_in(part)
