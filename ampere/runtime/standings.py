"""What each grant and revocation really comes to, for people to read."""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches

from ampere.plugins.permissions.gate import standing
from ampere.plugins.permissions.grants import Grants
from ampere.plugins.permissions.kinds import Permission
from ampere.plugins.plugin import installed
from ampere.runtime.engine import Engine

_MOST_AGENTS = 100_000


@dataclass(frozen=True)
class Standing:
    """A `warning` says why it may not have the effect that `granted` suggests."""

    subject: str
    permission: str
    granted: bool
    warning: str | None

    def as_json(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value is not None}


def standings(engine: Engine) -> list[Standing]:
    """It blocks."""
    grants, streams = engine.services.grants, engine.bus.log.stream_names("agent:", _MOST_AGENTS)
    agents = {name.removeprefix("agent:") for name in streams}
    uses = {
        name: {plugin.manifest.id for plugin in consumer.spec.plugins}
        for name, consumer in engine.consumers.items()
    }
    plugins = set(installed()).union(*uses.values())
    found = []
    for subject, name, granted in sorted(grants):
        permission = Permission.parse(name)
        # Without an agent's code, any plugin may be one of its own.
        partners = uses.get(subject, plugins) if subject in agents else set()
        partners = partners | {a for a in agents if subject in uses.get(a, plugins)}
        is_sure = all(name in uses for name in {subject, *partners} & agents)
        warning = _overruled(grants, subject, permission, partners, is_sure) if granted else None
        if agents and subject not in agents | plugins and permission.kind != "mcp_server":
            warning = _unknown(subject, agents | plugins)
        found.append(Standing(subject, name, granted, warning))
    return found


def _overruled(
    grants: Grants, subject: str, permission: Permission, partners: Collection[str], is_sure: bool
) -> str | None:
    if not standing(permission, grants.of(subject)):
        return f"another revocation from {subject} overrules it"
    against = sorted(it for it in partners if standing(permission, grants.of(it)) is False)
    where = "" if is_sure else " wherever the two are used together"
    return f"it is revoked from {', '.join(against)}, and that wins{where}" if against else None


def _unknown(subject: str, known: Collection[str]) -> str:
    spellings = {name.casefold(): name for name in known}
    near = get_close_matches(subject.casefold(), spellings, 1)
    hint = f"; did you mean {spellings[near[0]]}?" if near else ""
    return f"no agent or plugin named {subject} is known here{hint}"
