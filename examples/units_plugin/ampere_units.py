"""An example plugin. Once it is installed, an agent can list it: `plugins = ["units"]`.

pip install ./examples/units_plugin
ampere grant units native_action:convert
"""

from typing import Literal

from ampere import tool
from ampere.plugins import Manifest, NativeAction, Plugin

Unit = Literal["m", "km", "ft", "mi"]

METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.344}


class Units(Plugin):
    manifest = Manifest("units", "Units", "1.0", "Convert lengths.", [NativeAction("convert")])

    @tool(read_only=True)
    def convert(self, length: float, unit: Unit, to: Unit) -> float:
        """Convert a length to another unit."""
        return length * METRES[unit] / METRES[to]
