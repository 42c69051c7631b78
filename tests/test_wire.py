"""The wire format, and ordered delivery over a connection that breaks. There is no I/O here."""

import contextlib
import pickle
import random
from collections import deque

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gossiplab.network.line import IN_FLIGHT, Line
from gossiplab.network.wire import FRAME_LIMIT, PART_SIZE, WHOLE, MalformedError, decode, encode, read_frame

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
ARRAYS = arrays(
    st.sampled_from(["<f8", "<f4", "<i8", "<i4", "<u8", "|u1", "|b1"]), array_shapes(min_dims=0, min_side=0)
)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text(max_size=5) | st.binary(max_size=9)


def nested(leaves):
    return st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=6
    )


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def offer(data):
    """Anything but a MalformedError is a failure."""
    with contextlib.suppress(MalformedError):
        decode(data)
    with contextlib.suppress(MalformedError):
        Line(1, lambda frame: None, 100).receive(read_frame(data))


@seeded
@given(nested(SCALARS | ARRAYS))
def test_a_message_survives_the_wire(message):
    assert plain(decode(encode(message))) == plain(message)


@seeded
@given(nested(SCALARS), st.integers(0, 2), st.binary(max_size=32))
def test_any_description_of_an_array_is_read_or_refused(description, code, rest):
    for described in description, ["<f8", description]:
        header = msgpack.packb(msgpack.ExtType(code, msgpack.packb(described)))
        offer(len(header).to_bytes(8, "little") + header + bytes(-len(header) % 8) + rest)
    offer(msgpack.packb(description))
    offer(rest)


@pytest.mark.parametrize("count", [20_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_the_decoder_survives_fuzzing(count):
    chance = random.Random(count)
    seeds = [
        encode({"do": "load", "groups": [[0, {"own": np.arange(3), "rows": np.ones((2, 2))}, None]], "step": 0.1}),
        encode([np.zeros((0, 4), "<f4"), "text", b"bytes", -1]),
        msgpack.packb((1, WHOLE, 0, 0, b"payload")),
    ]
    for _ in range(count):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(data) + 1)
            length = chance.choice([1, 1, 1, 4])
            data[start : start + chance.choice([length, length, 0, 9])] = chance.randbytes(length)
        offer(bytes(data))


@pytest.mark.parametrize("description", [["|O", [1]], ["<f8", [2**40, 2**40]], ["<f8", [-1]], ["<U1", [2]]])
def test_objects_and_impossible_shapes_are_refused(description):
    header = msgpack.packb(msgpack.ExtType(1, msgpack.packb(description)))
    with pytest.raises(MalformedError):
        decode(len(header).to_bytes(8, "little") + header + bytes(-len(header) % 8 + 8))


def test_nothing_is_pickled_or_unpickled():
    with pytest.raises(TypeError):
        encode(np.array([{}]))
    for read in decode, read_frame:
        with pytest.raises(MalformedError):
            read(pickle.dumps({"do": "leave"}))


def frame(number, payload, attempt=1, received=0):
    return attempt, WHOLE, number, received, payload


def test_past_and_repeated_messages_count_once():
    line = Line(1, lambda frame: None, 100)
    for number in 0, 0, 1, 0, 1, 2:
        line.receive(frame(number, b"%d" % number))
    assert list(line.arrived) == [b"0", b"1", b"2"]


def test_a_future_message_is_not_taken_for_this_one_and_the_gap_is_asked_for_once():
    sent = []
    line = Line(1, sent.append, 100)
    line.receive(frame(1, b"early"))
    line.receive(frame(2, b"earlier still"))
    assert not line.arrived
    assert len(sent) == 1


def test_another_attempts_message_is_ignored():
    sent = []
    line = Line(2, sent.append, 100)
    for attempt in 1, 3:
        line.receive(frame(0, b"other", attempt, received=7))
    line.receive(frame(0, b"ours", 2))
    assert list(line.arrived) == [b"ours"]
    assert not sent


def test_a_long_message_and_a_false_acknowledgement_are_refused_without_harm():
    line = Line(1, lambda frame: None, 4)
    for bad in frame(0, b"12345"), frame(0, b"1", received=1):
        with pytest.raises(MalformedError):
            line.receive(bad)
    line.receive(frame(0, b"1234"))
    assert list(line.arrived) == [b"1234"]


class Connection:
    def __init__(self):
        self.pipes = deque(), deque()
        self.ends = [Line(1, pipe.append, 2**30) for pipe in self.pipes]

    def deliver(self, side, count=10**6):
        for _ in range(min(count, len(self.pipes[side]))):
            data = self.pipes[side].popleft()
            assert len(data) <= FRAME_LIMIT
            self.ends[1 - side].receive(read_frame(data))

    def settle(self):
        for _ in range(3):
            for end in self.ends:
                end.probe()
            while any(self.pipes):
                self.deliver(0)
                self.deliver(1)


STEPS = st.tuples(st.sampled_from(["send", "send", "deliver", "break", "probe"]), st.integers(0, 1), st.integers(0, 5))


@seeded
@given(st.lists(STEPS, max_size=40))
def test_every_message_arrives_once_and_in_order_however_the_connection_breaks(steps):
    connection, sent = Connection(), ([], [])
    for index, (action, side, number) in enumerate(steps):
        if action == "send":
            sent[side].append(bytes([index]) * [0, 1, 9, PART_SIZE, PART_SIZE + 1, 3 * PART_SIZE][number])
            connection.ends[side].send(sent[side][-1])
        elif action == "deliver":
            connection.deliver(side, number)
        elif action == "break":
            connection.pipes[side].clear()
        else:
            connection.ends[side].probe()
    connection.settle()
    assert [list(end.arrived) for end in reversed(connection.ends)] == list(sent)
    assert all(end.idle for end in connection.ends)


def test_a_slow_receiver_is_not_flooded():
    connection, message = Connection(), random.Random(0).randbytes(10**7)
    for _ in range(3):
        connection.ends[0].send(message)
        connection.ends[0].probe()
    assert sum(map(len, connection.pipes[0])) < IN_FLIGHT + 2 * PART_SIZE
    connection.pipes[0].clear()
    connection.settle()
    assert list(connection.ends[1].arrived) == [message] * 3
