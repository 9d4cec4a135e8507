"""The Studio: a page of the UI, from which minds are woken, watched and put to sleep."""

from ampere_meditator.studio.routes import Studio

__all__ = ["Studio"]
