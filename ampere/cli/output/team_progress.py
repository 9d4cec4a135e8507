"""A team's work, in lines: what happens on the board, what its members do, and its report."""

from rich.text import Text

from ampere.arcs.board import changes
from ampere.arcs.events import Report
from ampere.arcs.team.lead import verdict_on
from ampere.bus.encoding.plain import brief
from ampere.bus.encoding.record import Record
from ampere.bus.events.messages import Usage
from ampere.cli.output import render
from ampere.cli.output.terminal import say, show_table, styled
from ampere.projections.trace import Call, ModelCall, PersonCall, Share, ToolUse, Trace


def board_line(record: Record) -> Text | None:
    event = record.event if record.is_a(changes.BoardChanged) else None
    match event:
        case changes.TicketOpened():
            return _line(event.item, "opened: ", brief(event.title))
        case changes.TicketMoved() if event.reason:
            return _line(event.item, render.status(event.status), f": {brief(event.reason)}")
        case changes.MeetingBegan():
            return _line(event.item, "meeting: ", brief(event.title))
        case changes.MessagePosted():
            return _line(event.item, (f"{event.author or 'a person'}: ", "dim"), brief(event.text))
        case changes.TaskMoved() if record.run:
            how = (
                ("begins", "cyan") if event.status == "in_progress" else render.status(event.status)
            )
            return _line(event.task, how, f": {brief(event.note)}" * bool(event.note))
    return None


def member_line(agent: str, call: Call) -> Text | None:
    """Only what the board does not tell: its tools, its questions and its troubles."""
    is_news = (
        (isinstance(call, ToolUse) and call.status != "unfinished" and call.name != "change_board")
        or (isinstance(call, ModelCall) and call.status == "error")
        or isinstance(call, PersonCall)
    )
    role = agent.partition(".")[2]
    return styled((f"{role:<12} ", "dim"), render.call_line(call)) if is_news and role else None


def _line(who: str, *parts: str | tuple[str, str]) -> Text:
    return styled((f"{who:<12} ", "bold"), *parts)


def show_report(report: Report, trace: Trace) -> None:
    say(f"\n{report.result.strip()}\n")
    if shares := trace.team:
        calls, used = sum(s.calls for s in shares), sum((s.usage for s in shares), Usage())
        rows = [
            (s.agent, s.phase, f"{s.calls:,}", render.usage(s.usage))
            for s in [*shares, Share(agent="total", phase="", calls=calls, usage=used)]
        ]
        show_table(("agent", "phase", "calls", "used"), rows, "")
    label = {
        True: ("success", "green"),
        False: ("no success", "red"),
        None: ("unchecked", "yellow"),
    }
    say("\n" * bool(shares), label[report.success], f": {verdict_on(report)}")
