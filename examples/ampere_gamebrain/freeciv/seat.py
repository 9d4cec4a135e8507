"""One player's seat, which the native AI runs in away mode while we give it orders."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ampere import AmpereError
from ampere_gamebrain.freeciv import packets
from ampere_gamebrain.freeciv.packets import Packet, Record
from ampere_gamebrain.freeciv.server import Save, Server, launch
from ampere_gamebrain.freeciv.state import USER, Item, State
from ampere_gamebrain.freeciv.wire import Wire, connect

_AWAY = 0
_SPECIAL = 3  # the genus of Coinage and spaceship parts


class Seat:
    def __init__(self, server: Server, wire: Wire, state: State) -> None:
        self.server = server
        self.state = state
        self._wire = wire

    async def order(self, packet: Packet, *values: int) -> None:
        """An illegal order is ignored in silence, so read the state afterwards."""
        self._wire.send(packet, packets.request(packet, *values))
        await self._wire.settle()

    async def buildable(self, city: Record) -> list[Item]:
        """The server sends no such list, so try everything, and see what it accepts."""
        self.state.builds_seen.clear()
        # The cheapest comes last, since it stays if the city can no longer build what it had.
        for item, rules in sorted(self.state.items.items(), key=lambda pair: -pair[1]["cost"]):
            if rules.get("genus") != _SPECIAL:  # a city would never be done with Coinage
                self._wire.send(Packet.PRODUCE, packets.request(Packet.PRODUCE, city["id"], *item))
        await self.order(Packet.PRODUCE, city["id"], *Item.built_in(city))
        return [item for item in self.state.items if (city["id"], item) in self.state.builds_seen]

    async def end_turn(self) -> None:
        self._hand_over()
        self._wire.send(Packet.TURN_DONE, packets.request(Packet.TURN_DONE, self.state.turn))
        await self._wire.until(lambda: self.state.our_move or self.state.final_scores)
        await self._catch_up()

    async def end_game(self) -> None:
        """The server still plays this turn out."""
        self._hand_over()
        self.server.command("endgame")
        await self._wire.until(lambda: self.state.final_scores)
        await self._catch_up()

    async def join(self) -> None:
        self._wire.send(Packet.JOIN, packets.join(USER))
        await self._wire.until(lambda: self.state.welcome)
        if not self.state.welcome["accepted"]:
            reason = " ".join(self.state.welcome["message"].split())
            raise AmpereError(f"freeciv-server must be version 3.0, and said: {reason}")
        await self._wire.settle()

    async def start(self) -> None:
        if not self.state.seated:  # in somebody else's save
            living = [it for it in self.state.players.values() if it["alive"]]
            player = min(living, key=lambda it: (_is_ai(it), it["barbarian"], it["id"]))
            self.server.command(f'take {USER} "{player["name"]}"')
            await self._wire.until(lambda: self.state.seated)
        if _is_ai(self.state.me) and self.state.me["skill"] != _AWAY:
            await self._toggle_away()
        if not _is_ai(self.state.me):
            await self._toggle_away()
        self.server.command("start")
        await self._wire.until(lambda: self.state.our_move)
        await self._catch_up()

    async def _toggle_away(self) -> None:
        self._wire.send(Packet.CHAT, packets.chat("/away"))
        await self._wire.settle()

    def _hand_over(self) -> None:
        self.state.our_move = False
        self.state.happenings.clear()

    async def _catch_up(self) -> None:
        """Whatever the server was in the middle of sending comes before its next answer."""
        await self.order(Packet.TURN_DONE, -1)  # for no turn, so it does nothing


def _is_ai(player: Record) -> bool:
    return bool(player["flags"] & 1)


@asynccontextmanager
async def take_seat(seed: int, save: Save | None, patience: float) -> AsyncIterator[Seat]:
    state = State()
    async with (
        launch(seed, save, patience) as server,
        connect(server.port, state.receive, patience) as wire,
    ):
        seat = Seat(server, wire, state)
        await seat.join()
        if save and not state.turn:  # the server falls back on a new game
            raise save.refusal()
        await seat.start()
        yield seat
