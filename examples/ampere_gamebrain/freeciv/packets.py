"""The few packets of Freeciv 3.0's protocol that we read and write."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

Record = dict[str, Any]


class Packet(IntEnum):
    ACKNOWLEDGED = 1
    JOIN = 4
    JOINED = 5
    NOTICE = 25
    CHAT = 26
    CITY_GONE = 30
    CITY = 31
    FOREIGN_CITY = 32
    BUY = 34
    PRODUCE = 35
    PLAYER_GONE = 50
    PLAYER = 51
    TURN_DONE = 52
    REVOLT = 54
    STUDY = 55
    RELATION = 59
    RESEARCH = 60
    UNIT_GONE = 62
    UNIT = 63
    PING = 88
    PONG = 89
    DATE = 127
    TURN_BEGUN = 128
    UNIT_TYPE = 140
    TECH = 144
    GOVERNMENT = 145
    BUILDING = 150
    FINAL_SCORE = 223


@dataclass(frozen=True)
class Layout:
    """`fields` goes only as far as the last one we need, and a nameless field is skipped.

    A code is `struct`'s, or `z` for text, `?` for a flag that lives in the mask, `w` for a
    worklist, or `#name` for as many bytes as that field says.
    """

    fields: str = ""
    masked: int = 0  # how many fields the mask covers; without one, all are always sent
    key: str = ""


LAYOUTS = {
    Packet.JOINED: Layout("accepted:B message:z"),
    Packet.FINAL_SCORE: Layout("B id:B score:H"),
    Packet.NOTICE: Layout("z tile:i event:h turn:h", 6),
    Packet.DATE: Layout("h H turn:h", 3),
    Packet.CITY_GONE: Layout("id:H", 1),
    Packet.PLAYER_GONE: Layout("id:B", 1),
    Packet.UNIT_GONE: Layout("id:H", 1),
    Packet.FOREIGN_CITY: Layout("", 11, key="H"),
    Packet.CITY: Layout(
        "tile:i owner:B size:B B B 6B 6B 6B 6B trades:B #trades peoples:B #peoples #peoples H H"
        " price:H surplus:6h 6H 6h 6H 6h 6h h shields:H B H H kind:B item:B h last_built:h"
        " B B H H H H B bought:? ? ? ? B b w 25B B name:z",
        49,
        key="H",
    ),
    Packet.PLAYER: Layout(
        "name:z user:z ? score:I ? ? government:b next_government:b 160B B B b h team:B ? ? h h"
        " alive:? gold:I B B B H H ? h skill:B barbarian:B 20B H H 160h ? ? B B B flags:B",
        43,
        key="B",
    ),
    Packet.RELATION: Layout("player:B other:B state:B", 6, key="I"),
    Packet.RESEARCH: Layout("I H studying:B I bulbs:I B i techs:z", 8, key="B"),
    Packet.UNIT: Layout("owner:B B tile:i b H 6B B ? ? ? ? ? ? type:B", 39, key="H"),
    Packet.UNIT_TYPE: Layout(
        "id:B z name:z z z z z z z B cost:H pop_cost:B attack:B defense:B", 47
    ),
    Packet.TECH: Layout("id:B B needs:B #needs*9 B ? H I I z name:z", 14),
    Packet.GOVERNMENT: Layout("id:b needs:B requirements:#needs*9 z name:z", 8),
    Packet.BUILDING: Layout("id:B genus:B z name:z z z needs:B #needs*9 ends:B #ends*9 cost:H", 17),
}

# These make the server forget what it last sent about a thing.
FORGETS = {
    Packet.CITY_GONE: Packet.CITY,
    Packet.FOREIGN_CITY: Packet.CITY,
    Packet.PLAYER_GONE: Packet.PLAYER,
    Packet.UNIT_GONE: Packet.UNIT,
}

_REQUESTS = {
    Packet.BUY: "H",
    Packet.PRODUCE: "HBB",
    Packet.TURN_DONE: "h",
    Packet.REVOLT: "b",
    Packet.STUDY: "B",
}


def join(user: str) -> bytes:
    return f"{user}\0+Freeciv-3.0-network\0\0".encode() + struct.pack(">III", 3, 0, 0)


def chat(text: str) -> bytes:
    return f"\1{text}\0".encode()


def request(packet: Packet, *values: int) -> bytes:
    """Marks every field as changed, which is always allowed."""
    return struct.pack(f">B{_REQUESTS[packet]}", 2 ** len(values) - 1, *values)


def requirements(record: Record) -> list[tuple[int, int]]:
    """The kind of each thing that a rule needs, and which one of that kind."""
    return list(struct.iter_unpack(">Bi4x", record["requirements"][: 9 * record["needs"]]))


class Decoder:
    """A packet holds only what changed since the last one of its type and key."""

    def __init__(self) -> None:
        self.latest: dict[Packet, dict[int, Record]] = {packet: {} for packet in LAYOUTS}

    def decode(self, packet: Packet, body: bytes) -> Record:
        layout = LAYOUTS[packet]
        at = (layout.masked + 7) // 8
        mask = int.from_bytes(body[:at], "little") if at else -1
        key, at = _read(layout.key, body, at, {}) if layout.key else (0, at)
        record = {"id": key, **self.latest[packet].get(key, {})}
        for index, field in enumerate(layout.fields.split()):
            name, _, code = field.rpartition(":")
            changed = bool(mask >> index & 1)
            if code == "?":
                record[name] = changed
            elif changed:
                record[name], at = _read(code, body, at, record)
            elif name not in record:
                record[name], _ = _read(code, bytes(320), 0, record)
        record.pop("", None)
        self.latest[packet][key] = record
        if packet in FORGETS:
            self.latest[FORGETS[packet]].pop(record["id"], None)
        return record


def _read(code: str, body: bytes, at: int, record: Record) -> tuple[Any, int]:
    if code == "z":
        end = body.index(0, at)
        return body[at:end].decode(errors="replace"), end + 1
    if code == "w":
        return None, at + 1 + 2 * body[at]
    if code[0] == "#":
        count, _, size = code[1:].partition("*")
        end = at + record[count] * int(size or 1)
        return body[at:end], end
    values = struct.unpack_from(f">{code}", body, at)
    return values if len(values) > 1 else values[0], at + struct.calcsize(f">{code}")
