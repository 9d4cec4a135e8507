"""The JSON API. docs/api.md describes each route."""

from ampere.ui.api import actions, board, chat, evals, events, inbox, memory, overview, runs, stream
from ampere.ui.api.site import ApiRoutes

_read, _read_all = ApiRoutes("read"), ApiRoutes("read", all_tenants=True)
_admin, _admin_all = ApiRoutes("admin"), ApiRoutes("admin", all_tenants=True)
_answer, _chat = ApiRoutes("answer"), ApiRoutes("chat")

ROUTES = [
    _read.get("/info", overview.info),
    _read_all.get("/graph", overview.graph),
    _read.get("/spend", overview.spend),
    _read.get("/runs", runs.listing),
    _read.get("/runs/{run}", runs.trace),
    _read.get("/runs/{run}/events", events.of_run),
    _read.get("/runs/{run}/executor", runs.executor),
    _read.get("/runs/{run}/team", runs.team),
    _read.get("/runs/{run}/feedback", runs.feedback),
    _answer.post("/runs/{run}/feedback", actions.feedback),
    _read_all.get("/evals", evals.listing),
    _read_all.get("/evals/{name}", evals.one),
    _read_all.get("/evals/{name}/{index}", evals.compared),
    _read.get("/diff", runs.diff),
    _admin.post("/runs/retry", runs.retry_failed),
    _admin.post("/runs/{run}/retry", actions.retry),
    _admin.post("/runs/{run}/fork", actions.fork),
    _admin.post("/runs/{run}/cancel", actions.cancel),
    _read_all.get("/events", events.page),
    ApiRoutes("publish").post("/events", actions.publish),
    _read.get("/events/latest", events.latest),
    _read.get("/events/{position}", events.one),
    _read.get("/events/{position}/prompt", events.prompt),
    _read.get("/attachments/{sha256}", events.attachment),
    _read.get("/stream", stream.stream),
    ApiRoutes("read", "answer").get("/inbox", inbox.listing),
    ApiRoutes("read", "answer").get("/inbox/{question}", inbox.verdict),
    _answer.post("/inbox/{question}/answer", inbox.answer),
    _answer.post("/inbox/{question}/dismiss", inbox.dismiss),
    _chat.get("/chat", chat.messages),
    _chat.post("/chat", chat.send),
    _chat.get("/chat/reply", chat.reply),
    _read_all.get("/board", board.listing),
    _read_all.get("/board/{item}", board.one),
    _admin_all.post("/board", board.open_ticket),
    _admin_all.post("/board/{item}/move", board.move),
    _admin_all.post("/board/{item}/post", board.post),
    _read_all.get("/grants", actions.grants),
    _admin_all.post("/grants", actions.set_grant),
    _read.get("/memory", memory.listing),
    _read_all.get("/memory/{entry}", memory.why),
    _admin_all.post("/memory/{entry}/correct", memory.correct),
    _admin_all.post("/memory/{entry}/retract", memory.retract),
]
