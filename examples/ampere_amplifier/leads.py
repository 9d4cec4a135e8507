"""Questions that send a thought somewhere new. A small model follows these, and ignores advice."""

from random import Random

from ampere_amplifier.conditions import Conditions

_THINGS = """glaciers, bacteria, taxation, volcanoes, jazz, surgery, satellites, fermentation,
chess, bees, earthquakes, shipwrecks, vaccines, cathedrals, deserts, telescopes, fossils, railways,
lightning, mushrooms, auctions, origami, whales, clocks, cryptography, orchards, pottery, comets,
elections, insomnia, coral reefs, violins, smuggling, magnets, calendars, ants, insurance, tides,
alphabets, lighthouses, viruses, theatre, steel, migration, dreams, batteries, maps, spiders,
inflation, wildfires, libraries, genes, bridges, perfume, marathons, caves, algebra, weaving,
rumours, engines, owls, courts, salt, photography"""
_CHOICES = [thing.strip() for thing in _THINGS.split(",")]
_FORMS = (
    "How is {it} like {thing}, but how is it unlike? Why?",
    'Connect {it} with {thing}. Begin with "Why".',
)


def new_leads(now: Conditions, count: int, random: Random) -> tuple[str, ...]:
    unused = [thing for thing in _CHOICES if not any(thing in lead for lead in now.context)]
    return tuple(
        _FORMS[index % len(_FORMS)].format(
            it="it" if now.subject else f"the study of {random.choice(_CHOICES)}", thing=thing
        )
        for index, thing in enumerate(
            random.sample(unused if len(unused) >= count else _CHOICES, count)
        )
    )
