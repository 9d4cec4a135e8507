"""The events that Ampere itself writes, by subject. Their names and fields are the stored format.

A field that is `None` is not stored, so every field that can be `None` defaults to it.
"""

from ampere.bus.events.builtin.budgets import *  # noqa: F403
from ampere.bus.events.builtin.calls import *  # noqa: F403
from ampere.bus.events.builtin.child_runs import *  # noqa: F403
from ampere.bus.events.builtin.hooks import *  # noqa: F403
from ampere.bus.events.builtin.log import *  # noqa: F403
from ampere.bus.events.builtin.memory import *  # noqa: F403
from ampere.bus.events.builtin.models import *  # noqa: F403
from ampere.bus.events.builtin.people import *  # noqa: F403
from ampere.bus.events.builtin.permissions import *  # noqa: F403
from ampere.bus.events.builtin.runs import *  # noqa: F403
from ampere.bus.events.builtin.serving import *  # noqa: F403
from ampere.bus.events.builtin.timers import *  # noqa: F403
from ampere.bus.events.builtin.tools import *  # noqa: F403
