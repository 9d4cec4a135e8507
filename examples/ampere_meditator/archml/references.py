"""References such as `..m-society/checker/voice/@spoken`: an element, and one of its topics."""

import re

from ampere_meditator.archml.elements import Element, suggestion

OFF = "off"


def resolve(start: Element, attribute: str) -> tuple[Element, str]:
    written = start.attrs[attribute].strip()
    *steps, topic = written.split("/")
    place = start
    try:
        for index, step in enumerate(steps):
            if not step and not index:
                place = _absolute(start, steps[1]) if steps[1:] else [*start.lineage()][-1]
            elif index != 1 or steps[0]:
                place = _step(place, step)
    except LookupError as error:
        raise start.fault(f'{attribute}="{written}" leads nowhere: {error}') from None
    return place, topic.removeprefix("@")


def _step(place: Element, step: str) -> Element:
    if step in ("", "."):
        return place
    if step == "..":
        if place.parent is None:
            raise LookupError("nothing is around the outermost element")
        return place.parent
    if named := re.fullmatch(r"\.\.\[name=[\"']?(.*?)[\"']?\]", step):
        return _absolute(place, named[1])
    if step.startswith(".."):
        around = {element.tag: element for element in reversed([*place.lineage()])}
        if step[2:] not in around:
            raise LookupError(f"it is in no {step[2:]}; {suggestion(step[2:], around)}")
        return around[step[2:]]
    return _named(step, [*place.children, *[*place.walk()][1:]])


def _absolute(start: Element, name: str) -> Element:
    """The nearest of that name, so that each member of a society finds its own."""
    return _named(name, [inner for outer in start.lineage() for inner in outer.walk()])


def _named(name: str, among: list[Element]) -> Element:
    for element in among:
        if name == (element.name or element.tag.removeprefix("m-")):
            return element
    raise LookupError(f"nothing is named {name}; {suggestion(name, (e.name for e in among))}")
