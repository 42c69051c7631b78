"""A round of `paper` on two packed workers, against a bare exchange of the same bytes between two processes.

    python two_workers.py

Both go over encrypted TCP on loopback.
"""

import subprocess
import sys
import time

import zmq
from baselines import WORKLOADS

W = WORKLOADS["paper"]
SIZE = 2 * 8 * W.replicates * W.chains * W.dimension  # each half of a ring sends its two ends


def exchange(socket, size, rounds):
    message, start = bytes(size), time.perf_counter()
    for _ in range(rounds):
        socket.send(message)
        socket.recv()
    return (time.perf_counter() - start) / rounds


def dealer(context):
    socket = context.socket(zmq.DEALER)
    socket.curve_publickey, socket.curve_secretkey = keys = zmq.curve_keypair()
    socket.rcvtimeo, socket.linger = 60_000, 1000
    return socket, keys[0]


def bare_seconds(size=SIZE, rounds=W.rounds):
    with zmq.Context() as context:
        socket, key = dealer(context)
        with socket:
            socket.curve_server = True
            address = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
            with subprocess.Popen([sys.executable, __file__, address, key.decode(), str(size), str(rounds)]):
                exchange(socket, size, 100)
                return exchange(socket, size, rounds)


def other_side(address, key, size, rounds):
    with zmq.Context() as context, dealer(context)[0] as socket:
        socket.curve_serverkey = key.encode()
        socket.connect(address)
        exchange(socket, int(size), 100 + int(rounds))


def round_seconds(repeats=3):
    """The product's and the bare exchange's, each the best of several that take turns."""
    from product import scenario, seconds

    pairs = [(seconds(scenario(W), workers=2) / W.rounds, bare_seconds()) for _ in range(repeats)]
    return tuple(map(min, zip(*pairs, strict=True)))


def throughput():
    """Encrypted bytes a second in each direction at once, in messages of 256 kB."""
    return 2**18 / bare_seconds(2**18, 1000)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        other_side(*sys.argv[1:])
    else:
        product, bare = round_seconds()
        print(f"product {1e6 * product:.0f} µs a round, bare {1e6 * bare:.0f} µs, ratio {product / bare:.2f}")
