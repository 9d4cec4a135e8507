"""Refuses every address but loopback. On PYTHONPATH, it holds each process that a test starts.

litellm falls back on a provider's real host when a variable is misnamed. Native code is not held:
import litellm through Ampere, or it downloads its price list.
"""

import ipaddress
import os
import socket
import sys

strays = []


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in (None, "", "localhost")
    return address.is_loopback or address.is_unspecified


def check(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX:
        host = arguments[1][0]
    else:
        return
    if not is_loopback(host):
        strays.append(host)
        raise ConnectionRefusedError(f"tests talk only to loopback, not to {host}")


sys.addaudithook(check)
# A proxy on loopback would carry a request anywhere.
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]
