"""For writing a model of your own. docs/models.md has an example."""

from ampere.relay.model import Model, ModelReply, ModelRequest

__all__ = ["Model", "ModelReply", "ModelRequest"]
