"""Questions that send a thought somewhere new. A small model follows these, and ignores advice."""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Leads:
    """A lead brings variety of its own, so thoughts that follow one are sampled `cooler`."""

    forms: tuple[str, ...]
    cooler: float

    def new(self, now: Conditions, count: int, random: Random) -> tuple[str, ...]:
        unused = [thing for thing in _CHOICES if not any(thing in lead for lead in now.context)]
        return tuple(
            self.forms[index % len(self.forms)].format(
                it="it" if now.subject else f"the study of {random.choice(_CHOICES)}", thing=thing
            )
            for index, thing in enumerate(
                random.sample(unused if len(unused) >= count else _CHOICES, count)
            )
        )


# A lead that says how to begin costs coherence, and few forms cost novelty: a small model
# repeats their words.
LEADS = Leads(
    (
        "What if {it} met {thing}? What would happen instead, and why?",
        "What is surprising about {it} and {thing}, and why?",
        "Why is {it} unlike {thing}? What if it were not?",
        "Suppose {it} had to depend on {thing}. What might go wrong, and why?",
        "How is {it} like {thing}, but how is it unlike? Why?",
        "What could {it} learn from {thing}, although they differ?",
    ),
    cooler=0.1,
)
