"""What the server has told our seat, which is only what the seat may know."""

from enum import IntEnum
from typing import NamedTuple

from ampere_gamebrain.freeciv.packets import LAYOUTS, Decoder, Packet, Record, requirements

USER = "ampere"
UNIT, BUILDING = 6, 3
FOOD, SHIELDS, GOLD, SCIENCE = 0, 1, 3, 5
_NO_CONTACT = 5
_TECH = 1  # the kind of requirement


class Happening(IntEnum):
    PRODUCTION_CHANGED = 16
    BUILDING_BOUGHT = 64
    UNIT_BOUGHT = 78


class Item(NamedTuple):
    """Something that a city can build."""

    kind: int
    number: int

    @classmethod
    def built_in(cls, city: Record) -> "Item":
        return cls(city["kind"], city["item"])


class State:
    def __init__(self) -> None:
        self._decoder = Decoder()
        self._latest = self._decoder.latest
        self.turn = 0
        self.our_move = False
        self.welcome: Record = {}
        self.items: dict[Item, Record] = {}
        self.tech_names: dict[int, str] = {}
        self.governments: dict[int, Record] = {}
        self.happenings: set[tuple[int, int]] = set()  # what, and on which tile
        self.builds_seen: set[tuple[int, Item]] = set()  # by city
        self.final_scores: dict[str, int] = {}

    def receive(self, number: int, body: bytes) -> None:
        if number == Packet.TURN_BEGUN:
            self.our_move = True
            self.turn = max(self.turn, 1)
        if number not in LAYOUTS:
            return
        record = self._decoder.decode(Packet(number), body)
        match number:
            case Packet.JOINED:
                self.welcome = record
            case Packet.DATE:
                self.turn = record["turn"]
            case Packet.NOTICE:
                self.turn = max(self.turn, record["turn"])  # no date is sent for a loaded turn
                if not self.our_move:
                    self.happenings.add((record["event"], record["tile"]))
            case Packet.CITY:
                self.builds_seen.add((record["id"], Item.built_in(record)))
            case Packet.UNIT_TYPE:
                self.items[Item(UNIT, record["id"])] = record
            case Packet.BUILDING:
                self.items[Item(BUILDING, record["id"])] = record
            case Packet.TECH:
                self.tech_names[record["id"]] = record["name"]
            case Packet.GOVERNMENT:
                self.governments[record["id"]] = record
            case Packet.FINAL_SCORE:
                self.final_scores[self.players[record["id"]]["name"]] = record["score"]

    @property
    def players(self) -> dict[int, Record]:
        return self._latest[Packet.PLAYER]

    @property
    def seated(self) -> bool:
        return any(player["user"] == USER for player in self.players.values())

    @property
    def me(self) -> Record:
        return next(player for player in self.players.values() if player["user"] == USER)

    @property
    def contacts(self) -> list[Record]:
        me = self.me["id"]
        return [
            self.players[relation["other"]]
            for relation in self._latest[Packet.RELATION].values()
            if relation["player"] == me != relation["other"]
            and relation["state"] != _NO_CONTACT
            and relation["other"] in self.players
        ]

    @property
    def cities(self) -> dict[int, Record]:
        return self._ours(Packet.CITY)

    @property
    def units(self) -> dict[int, Record]:
        return self._ours(Packet.UNIT)

    @property
    def research(self) -> Record:
        return self._latest[Packet.RESEARCH][self.me["team"]]

    def knows(self, tech: int) -> bool:
        return bool(self.research["techs"][tech : tech + 1] == "2")

    def researchable(self) -> list[int]:
        return [tech for tech, mark in enumerate(self.research["techs"]) if mark == "1"]

    def governments_discovered(self) -> set[int]:
        """Those that need a tech, and need nothing but techs that we know."""
        return {
            number
            for number, rules in self.governments.items()
            if rules["needs"]
            and all(kind == _TECH and self.knows(tech) for kind, tech in requirements(rules))
        }

    def shields_lacking(self, city: Record) -> int:
        return int(max(self.items[Item.built_in(city)]["cost"] - city["shields"], 0))

    def _ours(self, packet: Packet) -> dict[int, Record]:
        me = self.me["id"]
        return {key: it for key, it in sorted(self._latest[packet].items()) if it["owner"] == me}
