"""Agents behind the protocols of chat front ends and of other agents."""

from ampere.serving.app import create_app
from ampere.serving.callers import Caller

__all__ = ["Caller", "create_app"]
