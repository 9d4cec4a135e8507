"""Routing, the model catalogue, provider limits and budgets, and reading files of settings."""

from ampere.declarations import reading
from ampere.relay.budgets.budget import Budget
from ampere.relay.catalogue import ModelInfo, Needs
from ampere.relay.config import Config, ProviderLimit, Retention, Route, Webhook

__all__ = [
    "Budget",
    "Config",
    "ModelInfo",
    "Needs",
    "ProviderLimit",
    "Retention",
    "Route",
    "Webhook",
    "reading",
]
