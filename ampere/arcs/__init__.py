"""Teams: arcs of agents, the board that they work on, and probes that grade them."""

from ampere.arcs.arc import Arc
from ampere.arcs.board.board import Board
from ampere.arcs.board.changes import BoardChanged, TicketAssigned, TicketMoved, TicketOpened
from ampere.arcs.board.items import Meeting, Ticket
from ampere.arcs.board_tools.plugin import BoardTools
from ampere.arcs.definition.role import Role
from ampere.arcs.events import Assignment, Breakdown, Goal, Report, Turn, Verdict
from ampere.arcs.probes.probe import Grade, Probe

__all__ = [
    "Arc",
    "Assignment",
    "Board",
    "BoardChanged",
    "BoardTools",
    "Breakdown",
    "Goal",
    "Grade",
    "Meeting",
    "Probe",
    "Report",
    "Role",
    "Ticket",
    "TicketAssigned",
    "TicketMoved",
    "TicketOpened",
    "Turn",
    "Verdict",
]
