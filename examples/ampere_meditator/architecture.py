"""From a file to the seats of its minds and agents, with every component checked."""

import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ampere import UsageError
from ampere_meditator.archml.elements import Element, suggestion
from ampere_meditator.archml.references import OFF, resolve
from ampere_meditator.archml.templates import ROOTS, expand
from ampere_meditator.files import slug
from ampere_meditator.parts import BUILT_IN
from ampere_meditator.parts.agency import Delegate
from ampere_meditator.parts.base import Component, Hand, Seat, components_in
from ampere_meditator.parts.structure import Commons
from ampere_meditator.setting import Setting

DRY = "dry-"

Components = Sequence[type[Component] | str | PathLike[str]]
Kinds = Mapping[str, type[Component]]

# What a file leaves out is there with its defaults.
_IMPLIED = {
    "m-mind": {"m-stream": "stream", "m-memory": "memory", "m-interrupts": "attention"},
    "m-agent": {"m-reason": "reason"},
}
_OURS = ("element", "seat", "id")
_LABELS = ("stage", "lang", "class", "title", "pos", *_OURS)


def kinds_of(components: Components) -> Kinds:
    """The built-in components and these: classes, or Python files, or folders of them."""
    given = (k for each in components for k in ([each] if isinstance(each, type) else _load(each)))
    kinds = {getattr(kind, "tag", ""): kind for kind in (*BUILT_IN, *given)}
    for tag, kind in kinds.items():
        if "-" not in tag or tag != tag.lower():
            raise UsageError(f'{kind.__name__} needs a tag in lower case, such as "m-tide"')
    return kinds


def _load(place: str | PathLike[str]) -> Iterator[type[Component]]:
    if not (path := Path(place)).exists():
        raise UsageError(f"there are no components at {path}")
    for file in sorted(path.glob("[!.]*.py")) if path.is_dir() else [path]:
        spec = importlib.util.spec_from_file_location(f"meditator_{file.stem}", file)
        if not (spec and spec.loader):
            raise UsageError(f"{file} is not a Python file")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = "".join([f", line {f.lineno}" for f in frames if f.filename == spec.origin][-1:])
            raise UsageError(f"cannot load {file}{line}: {type(error).__name__}: {error}") from None
        yield from components_in(module)


def read(file: Path, kinds: Kinds, overrides: Mapping[str, str | None]) -> Element:
    """`overrides` has any `name`, `interlocutor`, `origin` and `objective` of this waking."""
    root = expand(file, kinds)
    if name := overrides.get("name"):
        root.attrs.pop("memory", None)
        root.attrs["name"] = name
    root.attrs["name"] = root.name or file.stem
    owners = [element for element in root.walk() if element.tag in _IMPLIED]
    for owner in owners:
        if interlocutor := overrides.get("interlocutor"):
            owner.attrs["interlocutor"] = interlocutor
        for tag, name in _IMPLIED[owner.tag].items():
            around = owner.children if tag == "m-interrupts" else _own(owner)
            if not any(issubclass(kinds[each.tag], kinds[tag]) for each in around):
                owner.adopt(Element(tag, {"name": name}, file, owner.line))
    for slot, holder in (("origin", "m-mind"), ("objective", "m-agent")):
        if text := (overrides.get(slot) or "").strip():
            if not (holders := [member for member in members_of(root) if member.tag == holder]):
                raise UsageError(f"an {slot} is for an {holder}, and {file} has none")
            owner = holders[0]
            first = next((each for each in _own(owner) if each.tag == f"m-{slot}"), None)
            first = first or owner.adopt(Element(f"m-{slot}", {"name": slot}, file, owner.line))
            first.attrs["prompt"], first.text = text, ""
    for element in root.walk():
        person = element.inherited("interlocutor") or "someone"
        element.text = element.text.replace("{{interlocutor}}", person)
        element.attrs = {k: v.replace("{{interlocutor}}", person) for k, v in element.attrs.items()}
        for word in re.findall(r"\{\{\s*\w+\s*\}\}", element.prompt)[:1]:
            element.warn(f"{word} stays as it is; only {{{{interlocutor}}}} expands")
    return root


def members_of(root: Element) -> list[Element]:
    if root.tag != "m-society":
        return [root]
    if not (members := [child for child in root.children if child.tag in _IMPLIED]):
        raise root.fault("a society needs an m-mind or an m-agent")
    return members


def home_of(member: Element, *, dry: bool) -> str:
    """A name with a slash is that of a member of a society."""
    homes = [each.attrs.get("memory") or each.name for each in member.lineage()]
    steps = [slug(step) for home in reversed(homes) for step in home.split("/")]
    home = "/".join(steps)
    if not all(steps) or len(steps) > 2:
        raise member.fault("it needs a name with a letter or a digit in it, and no slash")
    if home.startswith(DRY) and not dry:
        raise member.fault(f"only a dry run's name starts with {DRY}; choose another")
    return DRY + home.removeprefix(DRY) if dry else home


def seats_of(root: Element, kinds: Kinds, setting: Setting) -> list[Seat]:
    seats: list[Seat] = []
    for member in members_of(root):
        mind = home_of(member, dry=setting.dry)
        if mind in (seat.mind for seat in seats):
            raise member.fault("another member has that name; rename one")
        seats.append(_seat(member, Seat(mind, member.name, setting.vault / mind, setting), kinds))
    if root.tag == "m-society":
        _check_society(root, seats, kinds)
    for element in root.walk():
        _check_references(element, kinds)
    return seats


def _own(owner: Element) -> Iterator[Element]:
    """Its elements, down to any agent inside it."""
    for child in owner.children:
        yield child
        yield from () if child.tag in ROOTS else _own(child)


def _seat(owner: Element, seat: Seat, kinds: Kinds) -> Seat:
    seat.parts.append(_build(kinds[owner.tag], owner, seat))
    for element in _own(owner):
        if element.tag != "m-agent":
            seat.parts.append(_build(kinds[element.tag], element, seat))
            continue
        if not slug(element.name) or slug(element.name) in (slug(h.name) for h in seat.helpers):
            raise element.fault("a sub-agent needs a name of its own")
        helper = Seat(f"{seat.mind}:{slug(element.name)}", element.name, seat.home, seat.setting)
        seat.helpers.append(_seat(element, helper, kinds))
        if owner.tag == "m-mind":
            given = {k: v for k, v in element.attrs.items() if k in Delegate.model_fields}
            ours = {"element": element, "seat": seat, "id": helper.mind, "helper": helper}
            seat.parts.append(_validated(Delegate, element, given | ours))
    tools: set[str] = set()
    for hand in seat.all(Hand):
        names = {grip.name for grip in hand.grips()}
        if taken := names & tools:
            raise hand.element.fault(f"another hand is named {min(taken)}; rename one")
        tools |= names
    return seat


def _build(kind: type[Component], element: Element, seat: Seat) -> Component:
    around = next((each.tag for each in [*element.lineage()][1:] if each.tag in ROOTS), "")
    if around not in (kind.within or ("",)):
        places = " or ".join(f"an {tag}" for tag in kind.within if tag) or "no other element"
        raise element.fault(f"it belongs in {places}")
    spellings = _attributes(kind)
    for name in element.attrs.keys() - spellings.keys() - {*_LABELS}:
        if not name.endswith("src") and not name.startswith("data-"):
            advice = suggestion(name, spellings.values())
            element.warn(f"the attribute {name} is ignored; {advice}")
    title = element.name or element.tag.removeprefix("m-")
    taken = {part.id for part in seat.parts}
    id = next(
        id for n in range(len(taken) + 1) if (id := title + f"-{n + 1}" * bool(n)) not in taken
    )
    ours = {"element": element, "seat": seat, "id": id, "prompt": element.prompt}
    part = _validated(kind, element, element.attrs | ours)
    try:
        for role in kind.roles:
            part.voice(role)
        part.needs()
    except UsageError as error:
        raise element.fault(str(error)) from None
    if element.attrs.get("network", "off").lower() in ("", "on", "true"):
        element.warn("the sandbox has no network, whatever the file says")
    return part


def _attributes(kind: type[Component]) -> dict[str, str]:
    """Each attribute's name in lower case, and as the manual spells it."""
    spellings = {}
    for name, field in kind.model_fields.items():
        first, *rest = name.split("_")
        camel, alias = first + "".join(map(str.title, rest)), field.alias or name
        if name not in _OURS:
            spellings[alias] = camel if camel.lower() == alias else alias
    return spellings


def _validated(kind: type[Component], element: Element, given: dict[str, Any]) -> Component:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else ""
        spelt = _attributes(kind).get(name, name)
        if fault["type"] == "missing":
            raise element.fault(f"it needs the attribute {spelt}") from None
        advice = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if fault["type"].endswith("_parsing"):
            examples = {"bool": "true or false", "int": "a whole number such as 350"}
            advice = f"write {examples.get(fault['type'][:-8], 'a number such as 0.5')}"
        written = str(given.get(name))[:60]
        raise element.fault(f'{spelt}="{written}" will not do; {advice}') from None


def _check_society(root: Element, seats: Sequence[Seat], kinds: Kinds) -> None:
    common = Seat("", root.name, seats[0].home.parent, seats[0].setting)
    names = [seat.name for seat in seats]
    for element in (root, *(each for each in _own(root) if each.tag not in _IMPLIED)):
        part = _build(kinds[element.tag], element, common)
        listed = part.listed_in(part.members) if isinstance(part, Commons) else []
        for name in filter(None, [*listed, element.attrs.get("external-face")]):
            if name not in names:
                raise element.fault(f"there is no member {name}; {suggestion(name, names)}")


def _check_references(element: Element, kinds: Kinds) -> None:
    for attribute, written in element.attrs.items():
        is_strict = (element.tag, attribute) in (("m-timeout", "reset"), ("m-ear", "from"))
        if (is_strict or attribute.endswith("src")) and written.strip() not in ("", OFF):
            target, topic = resolve(element, attribute)
            topics = kinds[target.tag].topics
            if attribute == "from":
                topics = tuple({"spoken", "gossip"} & {*topics})
            if is_strict and topic not in topics:
                advice = suggestion(topic, topics)
                raise element.fault(
                    f'{attribute}="{written}": {target.tag} has no {topic}; {advice}'
                )
