"""The JSON API. docs/api.md describes each route."""

from ampere.ui.api import actions, board, events, memory, overview, runs, stream
from ampere.ui.api.site import ApiRoutes

API = ApiRoutes()
get, post = API.get, API.post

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
    post("/runs/retry", runs.retry_failed),
    post("/runs/{run}/retry", actions.retry),
    post("/runs/{run}/fork", actions.fork),
    post("/runs/{run}/cancel", actions.cancel),
    get("/events", events.page),
    post("/events", actions.publish),
    get("/events/{position}", events.one),
    get("/events/{position}/prompt", events.prompt),
    get("/attachments/{sha256}", events.attachment),
    get("/stream", stream.stream),
    get("/inbox", actions.inbox),
    post("/inbox/{question}/answer", actions.answer),
    post("/inbox/{question}/dismiss", actions.dismiss),
    get("/board", board.listing),
    get("/board/{item}", board.one),
    get("/grants", actions.grants),
    post("/grants", actions.set_grant),
    get("/memory", memory.listing),
    get("/memory/{entry}", memory.why),
    post("/memory/{entry}/correct", memory.correct),
    post("/memory/{entry}/retract", memory.retract),
]
