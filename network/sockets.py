"""ZeroMQ sockets as this project needs them: encrypted over TCP, bounded, and never blocking on close."""

import contextlib
from typing import Any, NamedTuple

import zmq

from .errors import InputError
from .wire import FRAME_LIMIT

HEARTBEAT_SECONDS = 0.5
SILENCE_SECONDS = 3.0  # a connection that answers no heartbeat for this long is closed, and then made anew


class KeyPair(NamedTuple):
    public: str
    secret: str

    @classmethod
    def new(cls) -> "KeyPair":
        return cls(*(key.decode() for key in zmq.curve_keypair()))


class Sockets:
    """A context. Every TCP socket made here uses CURVE, and admits only the holders of `admitted`."""

    def __init__(self, admitted: str | None = None) -> None:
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
            zmq.CONNECT_TIMEOUT: int(1000 * SILENCE_SECONDS),
            zmq.HANDSHAKE_IVL: int(3000 * SILENCE_SECONDS),
            zmq.HEARTBEAT_IVL: int(1000 * HEARTBEAT_SECONDS),
            zmq.HEARTBEAT_TIMEOUT: int(1000 * SILENCE_SECONDS),
        }.items():
            socket.set(option, value)
        return socket

    def listen(self, socket: zmq.Socket, host: str, ports: range | None, keys: KeyPair) -> str:
        """Bind to the first free one of `ports`, or to any free port, and return the address."""
        if self._authenticator is None:
            from zmq.auth.thread import ThreadAuthenticator

            self._authenticator = ThreadAuthenticator(self.context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback(credentials_provider=self)
        socket.set(zmq.CURVE_SECRETKEY, keys.secret.encode())
        socket.set(zmq.CURVE_SERVER, 1)
        socket.set(zmq.IPV6, ":" in host)
        name = f"[{host}]" if ":" in host else host
        for port in ports or ["*"]:
            try:
                socket.bind(f"tcp://{name}:{port}")
                return socket.get_string(zmq.LAST_ENDPOINT)
            except zmq.ZMQError as error:
                if error.errno != zmq.EADDRINUSE:
                    raise InputError(
                        f"cannot listen on {host}: {error.strerror}; give an address of this host"
                    ) from None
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
