"""Tests reach no address but loopback. These only raise the audit events, and open nothing."""

import socket
import subprocess
import sys

import pytest

LOOK_UP = "import sys; sys.audit('socket.getaddrinfo', 'provider.invalid', 443, 0, 0, 0)"


def test_a_name_or_an_address_elsewhere_is_refused(strays):
    with socket.socket() as unused:
        sys.audit("socket.connect", unused, ("127.0.0.1", 443))
        with pytest.raises(ConnectionRefusedError):
            sys.audit("socket.connect", unused, ("192.0.2.1", 443))
    with pytest.raises(ConnectionRefusedError):
        exec(LOOK_UP)
    assert [strays.pop(), strays.pop()] == ["provider.invalid", "192.0.2.1"]


def test_so_it_is_in_a_process_that_a_test_starts():
    done = subprocess.run([sys.executable, "-c", LOOK_UP], capture_output=True, text=True)
    assert "tests talk only to loopback" in done.stderr
