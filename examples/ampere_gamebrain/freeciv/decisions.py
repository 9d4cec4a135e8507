"""The four decisions: when each is due, its options, and how a choice is given and read back."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Any

from ampere_gamebrain.freeciv.packets import Packet, Record
from ampere_gamebrain.freeciv.seat import Seat
from ampere_gamebrain.freeciv.state import SHIELDS, UNIT, Happening, Item

# The away AI picks again on the two turns from a city's last build, and then only in danger.
_NATIVE_TURNS = 2


class Decision(ABC):
    surface: str
    native: str

    def __init__(self, seat: Seat, city: Record | None = None) -> None:
        self.seat = seat
        self.state = seat.state
        self.city = city or {}  # as it was when we asked
        self.actions: dict[str, dict[str, Any]] = {}

    @abstractmethod
    async def give(self, choice: str) -> str | None:
        """Returns the name of what the server has instead, if the order did not take."""

    @abstractmethod
    def overwritten_by(self, choice: str) -> str | None:
        """After a turn, the name of what has taken the choice's place."""

    @abstractmethod
    def is_over(self, choice: str) -> bool:
        """Whether nothing can overwrite it any more."""


class Research(Decision):
    surface = "faction.tech"

    def __init__(self, seat: Seat) -> None:
        super().__init__(seat)
        self.native = f"tech:{self.state.research['studying']}"
        self._techs = {f"tech:{tech}": tech for tech in self.state.researchable()}
        for choice, tech in self._techs.items():
            self.actions[choice] = {"action": self.state.tech_names[tech]}

    async def give(self, choice: str) -> str | None:
        await self.seat.order(Packet.STUDY, self._techs[choice])
        return self.overwritten_by(choice)

    def overwritten_by(self, choice: str) -> str | None:
        studying = self.state.research["studying"]
        if studying == self._techs[choice] or self.is_over(choice):
            return None
        return self.state.tech_names.get(studying, "nothing")

    def is_over(self, choice: str) -> bool:
        return self.state.knows(self._techs[choice])


class Government(Decision):
    surface = "faction.se"

    def __init__(self, seat: Seat) -> None:
        super().__init__(seat)
        ruling = self.state.me["government"]
        self.native = f"government:{ruling}"
        options = sorted({ruling, *self.state.governments_discovered()})
        self._governments = {f"government:{number}": number for number in options}
        for choice, number in self._governments.items():
            self.actions[choice] = {"action": self.state.governments[number]["name"]}

    async def give(self, choice: str) -> str | None:
        if choice != self.native:
            await self.seat.order(Packet.REVOLT, self._governments[choice])
        return self.overwritten_by(choice)

    def overwritten_by(self, choice: str) -> str | None:
        me = self.state.me
        if self._governments[choice] in (me["government"], me["next_government"]):
            return None
        return str(self.state.governments[me["government"]]["name"])

    def is_over(self, choice: str) -> bool:
        return bool(self.state.me["government"] == self._governments[choice])


class CityDecision(Decision):
    def is_over(self, choice: str) -> bool:
        now = self.state.cities.get(self.city["id"])
        return not now or now["last_built"] != self.city["last_built"]

    def _happened(self, happening: Happening) -> bool:
        return (happening, self.city["tile"]) in self.state.happenings


class Production(CityDecision):
    surface = "base.production"

    def __init__(self, seat: Seat, city: Record, items: list[Item]) -> None:
        super().__init__(seat, city)
        self.native = _id_of(Item.built_in(city))
        self._items = {_id_of(item): item for item in items}
        for choice, item in self._items.items():
            rules = self.state.items[item]
            self.actions[choice] = {"action": rules["name"], "cost": rules["cost"]}
            if rules.get("pop_cost"):
                self.actions[choice]["effects"] = {"pop_size": -rules["pop_cost"]}

    async def give(self, choice: str) -> str | None:
        await self.seat.order(Packet.PRODUCE, self.city["id"], *self._items[choice])
        return self._building_instead(choice)

    def overwritten_by(self, choice: str) -> str | None:
        if not self.is_over(choice):
            return self._building_instead(choice)
        # The AI can switch to something that is finished before we next see the city.
        return "another item" if self._happened(Happening.PRODUCTION_CHANGED) else None

    def _building_instead(self, choice: str) -> str | None:
        item = Item.built_in(self.state.cities[self.city["id"]])
        return None if item == self._items[choice] else self.state.items[item]["name"]


class Hurry(CityDecision):
    surface = "base.hurry"
    native = "hurry:none"
    _WAIT, _BUY = "Do not hurry", "Hurry production"

    def __init__(self, seat: Seat, city: Record) -> None:
        super().__init__(seat, city)
        lacking = self.state.shields_lacking(city)
        effects = {"energy_reserves": -city["price"], "minerals_remaining": -lacking}
        self.actions = {
            "hurry:none": {"action": self._WAIT},
            "hurry:now": {"action": self._BUY, "cost": city["price"], "effects": effects},
        }

    async def give(self, choice: str) -> str | None:
        if choice == self.native:
            return None
        await self.seat.order(Packet.BUY, self.city["id"])
        return None if self.state.cities[self.city["id"]]["bought"] else self._WAIT

    def overwritten_by(self, choice: str) -> str | None:
        bought = self._happened(Happening.UNIT_BOUGHT) or self._happened(Happening.BUILDING_BOUGHT)
        return self._BUY if bought and choice == self.native and self._same_item() else None

    def is_over(self, choice: str) -> bool:
        return choice != self.native or super().is_over(choice) or not self._same_item()

    def _same_item(self) -> bool:
        return not self._happened(Happening.PRODUCTION_CHANGED)


class Agenda:
    """Finds what is due, by rules that do not depend on who is deciding."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._state = seat.state
        self._studying: int | None = None
        self._governments: set[int] = set()
        self._hurries: set[tuple[int, int, Item]] = set()

    async def due(self) -> AsyncIterator[Decision]:
        """Lazily, since each decision must see what the one before it did."""
        if self._research_is_open():
            yield Research(self._seat)
        self._studying = self._state.research["studying"]
        discovered = self._state.governments_discovered()
        if discovered - self._governments - {self._state.me["government"]}:
            self._governments = discovered
            yield Government(self._seat)
        for number, city in self._state.cities.items():
            idle_for = self._state.turn - city["last_built"]
            if idle_for == _NATIVE_TURNS:
                items = await self._seat.buildable(city)
                if len(items) > 1:
                    yield Production(self._seat, self._state.cities[number], items)
            city = self._state.cities[number]
            job = (number, city["last_built"], Item.built_in(city))
            if idle_for >= _NATIVE_TURNS and job not in self._hurries and self._can_hurry(city):
                self._hurries.add(job)
                yield Hurry(self._seat, city)

    def _research_is_open(self) -> bool:
        """At any other time, a change of subject would lose the work done."""
        research, options = self._state.research, self._state.researchable()
        if research["studying"] not in options or len(options) < 2:
            return False
        if self._studying is None:
            return not research["bulbs"]
        return self._state.knows(self._studying)

    def _can_hurry(self, city: Record) -> bool:
        saves_time = self._state.shields_lacking(city) > max(city["surplus"][SHIELDS], 0)
        return saves_time and not city["bought"] and 0 < city["price"] <= self._state.me["gold"]


def _id_of(item: Item) -> str:
    return f"{'unit' if item.kind == UNIT else 'facility'}:{item.number}"
