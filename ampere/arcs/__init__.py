"""Teams: arcs of agents, the board that they work on, and probes that grade them."""

from ampere.arcs.arc import Arc
from ampere.arcs.board import Board
from ampere.arcs.changes import BoardChanged, TicketAssigned, TicketMoved, TicketOpened
from ampere.arcs.handovers import Assignment, Breakdown, Goal, Report, Turn, Verdict
from ampere.arcs.items import Meeting, Ticket
from ampere.arcs.probes import Grade, Probe
from ampere.arcs.role import Role
from ampere.arcs.tools import BoardTools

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
