"""The JSON API. docs/api.md describes each route."""

from ampere.ui.api import board, events, memory, overview, runs, steering, stream
from ampere.ui.api.wire import get, post

ROUTES = [
    get("/info", overview.info),
    get("/graph", overview.graph),
    get("/spend", overview.spend),
    get("/runs", runs.listing),
    get("/runs/{run}", runs.trace),
    get("/runs/{run}/events", events.of_run),
    get("/runs/{run}/executor", runs.executor),
    get("/runs/{run}/team", runs.team),
    get("/diff", runs.diff),
    post("/runs/{run}/fork", steering.fork),
    post("/runs/{run}/cancel", steering.cancel),
    get("/events", events.page),
    post("/events", steering.publish),
    get("/events/{position}", events.one),
    get("/events/{position}/prompt", events.prompt),
    get("/attachments/{sha256}", events.attachment),
    get("/stream", stream.stream),
    get("/inbox", steering.inbox),
    post("/inbox/{question}/answer", steering.answer),
    post("/inbox/{question}/dismiss", steering.dismiss),
    get("/board", board.listing),
    get("/board/{item}", board.one),
    get("/grants", steering.grants),
    post("/grants", steering.set_grant),
    get("/memory", memory.listing),
    get("/memory/{entry}", memory.why),
    post("/memory/{entry}/correct", memory.correct),
    post("/memory/{entry}/retract", memory.retract),
]
