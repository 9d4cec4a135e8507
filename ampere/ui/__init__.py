"""The browser UI and its JSON API: serve them, mount them in an app, or add pages of your own."""

from ampere.ui.app import Page, create_app
from ampere.ui.json_routes import JsonRoutes
from ampere.ui.server import serve, serve_socket

__all__ = ["JsonRoutes", "Page", "create_app", "serve", "serve_socket"]
