"""ZeroMQ sockets as this project needs them: encrypted over TCP, bounded, and never blocking on close."""

import contextlib
import time
from typing import Any, NamedTuple

import zmq

from .addresses import advertised, bracketed, resolved
from .errors import InputError
from .wire import FRAME_LIMIT

_DOMAIN = "gossiplab"  # ZeroMQ promises to ask the authenticator only for a socket that has a domain
_RELEASE_SECONDS = 2.0  # ZeroMQ frees the port of a closed socket a moment later


class KeyPair(NamedTuple):
    public: str
    secret: str

    @classmethod
    def new(cls) -> "KeyPair":
        return cls(*(key.decode() for key in zmq.curve_keypair()))


class Sockets:
    """A context. Every TCP socket made here uses CURVE, and admits only the holders of `admitted`.

    A connection that is silent for a third of `patience` is closed, and then made anew.
    """

    def __init__(self, admitted: str | None = None, patience: float = 15.0) -> None:
        self._silence = int(min(max(1000 * patience / 3, 100), 10**8))  # in milliseconds
        self.context = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, self.context.get(zmq.SOCKET_LIMIT))
        self._admitted = admitted
        self._authenticator: Any = None

    def callback(self, _domain: str, key: bytes) -> bool:
        """The authenticator's question. Without one, a CURVE server admits all who know its public key."""
        return self._admitted is not None and key == self._admitted.encode()

    def router(self, name: bytes) -> zmq.Socket:
        socket = self.context.socket(zmq.ROUTER)
        for option, value in {
            zmq.ROUTING_ID: name,
            zmq.LINGER: 0,
            zmq.ROUTER_MANDATORY: 1,  # a send to a peer that is not connected fails, which is how its loss is seen
            zmq.ROUTER_HANDOVER: 1,
            zmq.IMMEDIATE: 1,
            zmq.MAXMSGSIZE: FRAME_LIMIT + 1024,
            zmq.SNDHWM: 0,  # a Line bounds what is in flight, in bytes; a full queue would also stop the heartbeats
            zmq.RCVHWM: 0,
            zmq.BACKLOG: 4096,
            zmq.RECONNECT_IVL: 20,
            zmq.RECONNECT_IVL_MAX: 250,
            zmq.CONNECT_TIMEOUT: self._silence,
            zmq.HANDSHAKE_IVL: 3 * self._silence,
            zmq.HEARTBEAT_IVL: min(self._silence // 5, 1000),
            zmq.HEARTBEAT_TIMEOUT: self._silence,
        }.items():
            socket.set(option, value)
        return socket

    def listen(self, socket: zmq.Socket, host: str, ports: range | None, keys: KeyPair) -> str:
        """Bind to the first free one of `ports`, or to any free port, and return the address."""
        if self._authenticator is None:
            from zmq.auth.thread import ThreadAuthenticator

            self._authenticator = ThreadAuthenticator(self.context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback(_DOMAIN, self)
        socket.set(zmq.CURVE_SECRETKEY, keys.secret.encode())
        socket.set(zmq.CURVE_SERVER, 1)
        socket.set(zmq.ZAP_DOMAIN, _DOMAIN.encode())
        address, deadline = resolved(host), time.monotonic() + _RELEASE_SECONDS
        socket.set(zmq.IPV6, ":" in address)
        while time.monotonic() < deadline:
            for port in ports or ["*"]:
                try:
                    socket.bind(f"tcp://{bracketed(address)}:{port}")
                except zmq.ZMQError as error:
                    if error.errno == zmq.EADDRINUSE:
                        continue
                    cause = zmq.strerror(error.errno or 0)
                    raise InputError(f"cannot listen on {host}: {cause}; give an address of this host") from None
                bound = socket.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
                return f"tcp://{bracketed(advertised(address))}:{bound}"
            time.sleep(0.05)
        raise InputError(
            f"no free port on {host}" + (f" from {ports[0]} to {ports[-1]}; give other ports, or more" if ports else "")
        )

    def connect(self, socket: zmq.Socket, address: str, server: str, keys: KeyPair) -> None:
        """A socket's options are read at each bind and connect, so one socket can be both server and client."""
        socket.set(zmq.CURVE_SERVERKEY, server.encode())
        socket.set(zmq.CURVE_PUBLICKEY, keys.public.encode())
        socket.set(zmq.CURVE_SECRETKEY, keys.secret.encode())
        socket.set(zmq.IPV6, "[" in address)
        socket.connect(address)

    def close(self) -> None:
        if self._authenticator is not None:
            with contextlib.suppress(zmq.ZMQError):
                self._authenticator.stop()
        self.context.destroy()
