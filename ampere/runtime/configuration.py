"""Keeps a runtime's configuration in step with its file."""

from os import PathLike
from pathlib import Path

from ampere.bus.encoding.api_keys import ApiKeys
from ampere.errors import UsageError
from ampere.relay.config import Config

ConfigSource = Config | str | PathLike[str]


class Configuration:
    def __init__(self, source: ConfigSource | None, keys: ApiKeys) -> None:
        self._keys = keys
        self.replace(source or Config())

    def replace(self, source: ConfigSource) -> None:
        """Raises `UsageError`, and changes nothing, if the file is wrong."""
        path = None if isinstance(source, Config) else Path(source)
        stamp = _stamp(path)
        config = source if isinstance(source, Config) else Config.load(source)
        for info in config.models.values():
            self._keys.learn(info.settings)
        self.current, self._path = config, path and path.resolve()
        self._loaded = self._seen = stamp

    def follow_file(self) -> None:
        """An edit is loaded once the file has stopped changing, so half a save never is."""
        stamp, before = _stamp(self._path), self._seen
        self._seen = stamp
        if self._path and stamp == before != self._loaded:
            self._loaded = stamp
            try:
                self.replace(self._path)
            except UsageError as error:
                raise UsageError(f"{error}; the earlier configuration stays") from None


def _stamp(path: Path | None) -> tuple[int, int] | None:
    stat = path.stat() if path and path.exists() else None
    return (stat.st_mtime_ns, stat.st_size) if stat else None
