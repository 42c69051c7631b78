"""Hosts and ports, as users write them and as sockets need them."""

import re
import socket

from .errors import InputError


def port_range(text: str) -> range:
    match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text.strip())
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 2**16:
        raise InputError(f"`{text}` is no range of ports; write A-B, with 0 < A ≤ B < 65536")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def resolved(host: str) -> str:
    """ZeroMQ binds to addresses, not to names. Of a name with both kinds, this is the IPv4 one."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        raise InputError(f"the host name {host} is not known here; give an address") from None
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def advertised(address: str) -> str:
    """What others call to reach a socket that is bound to `address`."""
    return socket.gethostname() if address in ("0.0.0.0", "::") else address


def facing(host: str) -> str:
    """This machine's address on the route to `host`. Connecting a datagram socket chooses it, and sends nothing."""
    address = resolved(host)
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((address, 9))
            return probe.getsockname()[0]
    except OSError as error:
        raise InputError(f"there is no route from here to {host}: {error.strerror}") from None
