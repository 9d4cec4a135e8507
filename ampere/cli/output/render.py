"""Runs and traces, as lines, trees and JSON."""

from typing import Any

from pydantic_core import to_jsonable_python
from rich.text import Text
from rich.tree import Tree

from ampere.arcs.board.changes import TaskMoved, TasksPlanned
from ampere.bus.encoding.plain import brief
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event, UnknownEvent
from ampere.bus.events.messages import Usage
from ampere.cli.output.terminal import styled
from ampere.journal.call_ids import SUMMARY
from ampere.plugins.permissions.gate import explain
from ampere.projections.trace import (
    AgentCall,
    Call,
    Denial,
    EventNote,
    HookCall,
    ModelCall,
    PersonCall,
    ToolUse,
    Trace,
)
from ampere.runtime.results import Run

_COLOURS = {
    "green": ("completed", "ok", "done", "passed", "changed", "answered"),
    "cyan": ("running", "in_progress", "in_review"),
    "yellow": ("waiting", "blocked", "waiting_for_human", "try_again"),
    "dim": ("queued", "backlog", "ready", "pending", "deferred", "open", "resolved"),
}
_DENIAL = {"target", "permission", "reason", "detail"}
_DOT = " · "
_MOST_WOKEN = 40


def status(name: str) -> tuple[str, str]:
    return name, next((colour for colour, names in _COLOURS.items() if name in names), "red")


def seconds(span: float | None) -> str:
    if span is None:
        return ""
    return f"{span:.1f} s" if span >= 1 else f"{span * 1000:.0f} ms"


def cost(dollars: float | None) -> str:
    if dollars is None:
        return "cost unknown"
    return f"${dollars:.6f}".rstrip("0").rstrip(".") if dollars < 1 else f"${dollars:.2f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def share(part: int, whole: int) -> str:
    return f"{part / (whole or 1):.0%}"


def citation_line(passage: builtin.Passage) -> Text:
    place = [passage.file, passage.heading or "", f"page {passage.page}" * bool(passage.page)]
    found = f"found at {passage.call}" if passage.call else f"found in run {passage.run}"
    facts = aside(f"“{brief(passage.text, 80)}”", found, "inferred" * bool(passage.inferred))
    return styled(("cites ", "blue"), f"[{passage.id}] {_DOT.join(filter(None, place))}", facts)


def usage(used: Usage) -> str:
    tokens = f"{used.input_tokens:,} → {used.output_tokens:,} tokens"
    parts = {
        f"cached, {share(used.cached_tokens, used.input_tokens)}": used.cached_tokens,
        "reasoning": used.reasoning_tokens,
    }
    if among := "; ".join(f"{number:,} {kind}" for kind, number in parts.items() if number):
        tokens += f" ({among})"
    return _DOT.join([tokens, cost(used.cost), f"{used.watts:.2f} watts"])


def aside(*facts: str) -> tuple[str, str]:
    text = _DOT.join(filter(None, facts))
    return text and f"  {text}", "dim"


def call_line(call: Call, *, with_text: bool = True) -> Text:
    """What happened, without the call's id."""
    if call.erased:
        kind = call.type.removeprefix("ampere.") if isinstance(call, EventNote) else call.kind
        return styled((f"{kind} (erased)", "dim"))
    match call:
        case ModelCall():
            return _model_line(call, with_text)
        case ToolUse():
            asked = styled(("tool ", "cyan"), (f"{call.name} ", "bold"), brief(call.arguments, 80))
            trouble = "" if call.status == "ok" else status(f"{call.status} ")
            result = "" if call.status == "unfinished" else brief(call.result)
            edited = f"changed from {brief(call.requested, 80)}" if call.requested else ""
            facts = aside(edited, "supplied" * call.supplied, seconds(call.seconds))
            return styled(asked, " → ", trouble, result, facts)
        case PersonCall():
            answer = brief(call.value) if call.status == "answered" else call.status
            answer = "no answer yet" if call.status == "unfinished" else answer
            title = brief(call.surface.get("title", ""))
            said = f"{title} → {answer} {brief(call.text or '')}"
            when = f"at {call.at.astimezone():%m-%d %H:%M:%S}" if call.at and call.by else ""
            changes = f"with {brief(call.arguments, 80)}" if call.arguments else ""
            facts = aside(changes, f"by {brief(call.by)}" if call.by else "", when)
            return styled(("person ", "yellow"), said.rstrip() if facts[0] else said, facts)
        case HookCall():
            name = " ".join(filter(None, [call.hook, call.name]))
            did = styled(status(call.status), f": {brief(call.text, 200)}" * bool(call.text))
            return styled(("hook ", "blue"), f"{name} → ", did, aside(seconds(call.seconds)))
        case AgentCall():
            said = call.reason or ("" if call.output is None else brief(call.output))
            trouble = "" if call.status == "completed" else status(f"{call.status} ")
            asked = styled(("asks ", "green"), (call.agent, "bold"), " → ", trouble, brief(said))
            return styled(asked, aside(f"run {call.run}", seconds(call.seconds)))
        case Denial():
            denial = builtin.PermissionDenied(**call.model_dump(include=_DENIAL))
            return styled(("gate: ", "red"), explain(denial))
        case EventNote():
            return _note_line(call)


def _model_line(call: ModelCall, with_text: bool) -> Text:
    did = [f"asks for {', '.join(call.requested)}"] if call.requested else []
    if call.text and with_text:
        did.append(brief(call.text))
    line = styled(
        ("summary " if SUMMARY in call.call else "model ", "magenta"),
        " ".join(did) or "answers" * (call.status == "ok"),
    )
    if call.status != "ok":
        line = styled(
            line,
            " " * bool(did),
            status(call.status),
            f": {brief(call.error, 200)}" * (call.error not in (None, call.status)),
        )
    facts = ["incomplete" * call.incomplete, f"{call.retries} retries" * bool(call.retries)]
    facts.append("not streamed" * (call.private and SUMMARY not in call.call))
    if trim := call.trim:
        facts.append(f"{count(trim.dropped, 'message')} trimmed" * bool(trim.dropped))
        facts.append(f"texts clipped to {trim.clip} characters" * bool(trim.clip))
        is_stubbed = bool(trim.stubbed and trim.stubbed > trim.resume and not trim.clip)
        is_only_clipped = not (trim.dropped or trim.clip or is_stubbed)
        facts += ["old results shortened" * is_stubbed, "long results shortened" * is_only_clipped]
        facts.append("with a summary" * bool(trim.summary))
    facts.append(f"queued {seconds(call.queued)}" * bool(call.queued))
    if held := call.reserved:
        facts.append(
            f"reserved {cost(held.dollars) if held.dollars else count(held.tokens, 'token')}"
        )
    facts += [f"searched for “{brief(query, 60)}”" for query in call.searches]
    sources = dict.fromkeys(brief(cited.url or cited.title) for cited in call.citations)
    facts.append(f"cites {', '.join(sources)}" * bool(sources))
    spent = usage(call.usage) if call.status == "ok" or call.usage != Usage() else ""
    return styled(line, aside(*facts, spent, seconds(call.seconds)))


def _note_line(note: EventNote) -> Text:
    data: dict[str, Any] = note.data or {}
    if note.type == builtin.KnowledgeRecalled.__wire_name__:
        found = [f"{m['id']}: {brief(m['lesson'], 80)}{_whence(m)}" for m in data["memories"]]
        lines = "\n        ".join(found) or ("nothing", "dim")
        words_only = f"by words alone: {data['degraded']}" if "degraded" in data else ""
        return styled(("recalls ", "blue"), lines, aside(data.get("embeddings", ""), words_only))
    if note.type == builtin.PatchTaken.__wire_name__:
        return styled(("patched ", "blue"), brief(data["name"]))
    if note.type == builtin.MessagesJoined.__wire_name__:
        said = " / ".join(brief(message["text"], 80) for message in data["messages"])
        return styled(("joined ", "blue"), said, aside(*(f"run {run}" for run in data["runs"])))
    if note.type == builtin.ModelCharged.__wire_name__:
        used = Usage(**{"cost": None} | data["usage"])
        return styled(("charged ", "magenta"), brief(data["model"]), aside(usage(used)))
    if note.type == builtin.CallRefused.__wire_name__:
        return styled(("not made: ", "red"), brief(data["error"], 200))
    if note.type == builtin.KnowledgeContradicted.__wire_name__:
        before, now = (brief(data.get(side), 60) for side in ("remembered", "present"))
        change = f"{data['subject']} is {now}, but memory {data['entry']} has {before}"
        return styled(("disagrees ", "yellow"), change)
    if note.type == builtin.KnowledgeStored.__wire_name__:
        corrects = f"corrects {data['corrects']}" if "corrects" in data else ""
        where = aside(f"{data['scope']} scope", corrects)
        return styled(("learns ", "blue"), brief(data["lesson"]), where)
    if note.type == TasksPlanned.__wire_name__:
        return styled(("plans ", "blue"), brief(", ".join(task["id"] for task in data["tasks"])))
    if note.type == TaskMoved.__wire_name__:
        return styled(("task ", "blue"), f"{data['task']} ", status(data["status"]))
    if note.type == builtin.OutcomeRecorded.__wire_name__:
        return styled(("outcome ", "blue"), "success" if data["succeeded"] else "failure")
    if "messages" in data and note.type.startswith("ampere.History"):
        verb = "recalls " if note.type == builtin.HistoryRecalled.__wire_name__ else "keeps "
        size, how = data.get("size", len(data["messages"])), "compacted" * ("compaction" in data)
        return styled((verb, "blue"), f"{size} messages of history", aside(how))
    return styled((f"{note.type.removeprefix('ampere.')} ", "bold"), brief(data))


def _whence(memory: dict[str, Any]) -> str:
    return f" (from run {memory['run']})" if "run" in memory else ""


def source_line(record: Record) -> Text:
    """An event that a memory came from."""
    data: Any = record.data
    if data and record.is_a(builtin.ModelReplied):
        asked = [f"{call['name']} {call['arguments']}" for call in data["message"]["calls"]]
        data = " ".join([data["message"]["text"], *asked])
    elif data and record.type.startswith("ampere."):
        data = next((data[k] for k in ("result", "value", "lesson", "summary") if k in data), data)
    what = "(erased)" if data is None else brief(data, 80)
    return styled((f"{record.type.removeprefix('ampere.')} ", "cyan"), what, aside(record.id))


def trace_tree(trace: Trace, caused: dict[str, Trace]) -> Tree:
    """`caused` holds the traces of the descendants to draw in full."""
    is_erased = any(call.erased for call in trace.model_calls)
    times = {"resumed": trace.resumes, "retried": trace.retries}
    again = [f"{how} {number}×" for how, number in times.items() if number]  # noqa: RUF001
    facts = aside("erased" if is_erased else usage(trace.usage), seconds(trace.seconds), *again)
    name = (trace.agent, "bold"), f" {trace.id} ", status(trace.status)
    tree = Tree(styled(*name, facts), guide_style="dim")
    fields = "(erased)" if trace.trigger.erased else brief(trace.trigger.data)
    key = f"key {trace.key}" if trace.key else ""
    tree.add(
        styled(
            ("woken by ", "dim"),
            f"{trace.trigger.type} {fields}",
            aside(key, f"tenant {trace.tenant}" if trace.tenant else ""),
        )
    )
    if trace.origin:
        tree.add(styled(("fork of ", "dim"), f"{trace.origin.run} at {trace.origin.at}"))
    if trace.joined:
        tree.add(styled(("joined ", "dim"), f"run {trace.joined}"))
    route, sparks = None, list[str]()
    for phase in trace.phases:
        error = (f"  {brief(phase.error, 200)}", "red") if phase.error else ""
        unheard = "not kept, since this is a fork" * (phase.name == "learn" and bool(trace.origin))
        branch = tree.add(
            styled((phase.name, "bold"), aside(seconds(phase.seconds), unheard), error)
        )
        for call in phase.calls:
            if (
                isinstance(call, ModelCall)
                and not call.erased
                and route != (call.model, call.route)
            ):
                route = call.model, call.route
                branch.add(styled(("route ", "magenta"), call.model, aside(call.route)))
            if isinstance(call, ModelCall) and sparks != call.sparks:
                sparks = call.sparks
                branch.add(styled(("sparks ", "magenta"), " + ".join(sparks) or "none"))
            inherited = aside("inherited") if call.inherited else ""
            branch.add(styled((f"{call.call} ", "dim"), call_line(call), inherited))
    if trace.reason:
        tree.add(styled(status(trace.status), f": {trace.reason}", aside(trace.where or "")))
    elif trace.output is not None:
        tree.add(styled(("output ", "green"), brief(trace.output, 400)))
    for passage in trace.citations:
        tree.add(citation_line(passage))
    if trace.team:
        total = sum((share.usage for share in trace.team), Usage())
        team = tree.add(styled(("team", "bold"), aside(usage(total))))
        for share in trace.team:
            facts = aside(count(share.calls, "call"), usage(share.usage))
            team.add(styled(f"{share.agent} {share.phase}", facts))
    for run in trace.caused[:_MOST_WOKEN]:
        tree.add(trace_tree(caused[run], caused) if run in caused else styled(f"woke run {run}"))
    if more := len(trace.caused[_MOST_WOKEN:]):
        tree.add(styled((f"and {count(more, 'more run')}", "dim")))
    return tree


def run_json(run: Run) -> dict[str, Any]:
    output = run.output
    if isinstance(output, UnknownEvent):
        output = output.data
    elif isinstance(output, Event):
        output = output.model_dump(mode="json", context=AttachmentMap())
    optional = "code", "incomplete", "tenant", "joined", "queued"
    more = {name: value for name in optional if (value := getattr(run, name))}
    more |= {} if run.feedback is None else {"feedback": run.feedback}
    cited = {"citations": to_jsonable_python(run.citations)} if run.citations else {}
    return {"id": run.id, "status": run.status, "output": output, **more, **cited}
