"""The components that come with Meditator, one class for each element."""

from ampere_meditator.parts import (
    acting,
    agency,
    attention,
    hands,
    jobs,
    memory,
    observers,
    senses,
    speech,
    structure,
    workshop,
)
from ampere_meditator.parts.base import components_in

_MODULES = (structure, attention, memory, observers, senses, speech, acting, hands, workshop)
BUILT_IN = [kind for module in (*_MODULES, agency, jobs) for kind in components_in(module)]
