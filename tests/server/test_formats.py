"""Bytes that must not change, but for added fields, while the protocol is at 1 and the stored format at 2."""

import shutil
from pathlib import Path
from unittest.mock import ANY

import pytest
import zmq

from rls_service.protocol.replies import encode
from rls_service.server.engine import journal
from rls_service.server.storage import checkpoint
from rls_service.server.storage.manifest import Manifest

ZERO, HALF, ONE, THREE, SIX = (bytes.fromhex(x.ljust(16, "0")) for x in ("", "3fe", "3ff", "4008", "4018"))

CREATE = b"\x83\xa2op\xa6create\xa4name\xa1m\xa4spec\x82\xa5model\xa3rls\xa1n\x01"
UPDATE = (
    b"\x88\xa2op\xa6update\xa4name\xa1m\xa3phi\x91\x02\xa1y\xcb%b\xa1t\xcb%b\xa8producer\xa1p\xa3seq\x01\xa2id\x07"
    % (SIX, HALF)
)
REASON = b"\xa7reasons\x91\x83\xa4code%b\xaaparameters\x90\xa7message\xd9%b"
WARMING_UP = b"\xa6status\xaawarming_up" + REASON % (
    b"\xaftoo_few_samples",
    b"\x36There are too few samples to judge the estimate. Wait.",
)
FROZEN = b"\xa6status\xa6frozen" + REASON % (
    b"\xa6frozen",
    b"\x32The estimator is frozen. Resume it to learn again.",
)
UPDATED = b"\xa2ok\xc3\xa1k\x01\xa5theta\x91\xcb%b%b\xaainnovation\xcb%b\xa1t\xcb%b" % (
    THREE,
    WARMING_UP,
    SIX,
    HALF,
)
CONVERSATION = [
    (CREATE, b"\x82\xa2ok\xc3\xa7created\xc3"),
    (UPDATE, b"\x88%b\xa2id\x07" % UPDATED),
    (UPDATE, b"\x89%b\xa2id\x07\xa9duplicate\xc3" % UPDATED),
    (
        b"\x84\xa2op\xa3run\xa4name\xa1m\xa3phi\xc4\x08%b\xa1y\xc4\x08%b" % (ONE[::-1], THREE[::-1]),
        b"\x87\xa2ok\xc3\xa1k\x02\xa5theta\xc4\x08%b%b\xaainnovation\xcb%b"
        b"\xabinnovations\xc4\x08%b" % (THREE[::-1], WARMING_UP, ZERO, ZERO),
    ),
    (
        b"\x82\xa2op\xa6freeze\xa4name\xa1m",
        b"\x86\xa2ok\xc3\xa1k\x02\xa5theta\x91\xcb%b%b\xa6events\x91\xa6freeze" % (THREE, FROZEN),
    ),
    (
        b"\x82\xa2op\xa3get\xa4name\xa1x",
        b"\x83\xa2ok\xc2\xa5error\xacunknown_name\xa7message\xbfthere is no estimator named 'x'",
    ),
]


def test_requests_and_replies(wire):
    for request, reply in CONVERSATION:
        wire.socket.send(request)
        assert wire.socket.recv() == reply


def test_a_published_message(server, wire, connect):
    for request in (CREATE, UPDATE):
        wire.socket.send(request)
        wire.socket.recv()
    header = b"\xde\x00\x0d\xa4name\xa1m\xa8instance\xac%b\xa7counter\x01\xa7changes\x00\xa6resets\x00"
    received = connect(server.publish_endpoint, zmq.SUB, subscribe=b"").socket.recv_multipart()
    assert received == [b"m/", header % server.instance.encode() + UPDATED + b"\xa6repeat\xc3"]


def test_the_folder_left_by_a_crash_after_that_conversation(start_server, connect, tmp_path):
    state = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "old")
    wire = connect(start_server(state).endpoint)
    wire.socket.send(UPDATE)
    assert wire.receive() == {
        "ok": True,
        "k": 2,
        "theta": [3],
        "status": "frozen",
        "reasons": [ANY],
        "id": 7,
        "duplicate": True,
    }


@pytest.mark.parametrize(
    ("stored", "packed"),
    [
        (journal.Gap("m"), b"\x92\xa3gap\xa1m"),
        (journal.Seen("m", "p", 1), b"\x94\xa4seen\xa1m\xa1p\x01"),
        (journal.FramePart("m", 2, b"D"), b"\x94\xa4part\xa1m\x02\xc4\x01D"),
        (journal.Joined("m", 3, "p", 1), b"\x95\xa6joined\xa1m\x03\xa1p\x01"),
        (
            journal.BlockState(name="m", snapshot=b"S", t=None, producer="p", seq=1),
            b"\x96\xa5state\xa1m\xc4\x01S\xc0\xa1p\x01",
        ),
        (
            checkpoint.Kind(declared=b"D", spec={}, sections=(("core", 1, (("d", (2,)),)),)),
            b"\x94\xa8sections\xc4\x01D\x80\x91\x93\xa4core\x01\x91\x92\xa1d\x91\x02",
        ),
        (
            checkpoint.KindOfFormat1(declared=b"D", spec={}, fields=(("d", (2,)),)),
            b"\x94\xa4kind\xc4\x01D\x80\x91\x92\xa1d\x91\x02",
        ),
        (
            checkpoint.Saved(name="m", kind=0, number=1, publish_rate=2, t=3, values=b"V"),
            b"\x97\xa9estimator\xa1m\x00\x01\x02\x03\xc4\x01V",
        ),
        (checkpoint.Names(["m"]), b"\x92\xa5names\x91\xa1m"),
        (checkpoint.Piece(b"V"), b"\x92\xa5piece\xc4\x01V"),
        (checkpoint.Seqs(False, [("p", "m", 1)]), b"\x93\xa4seqs\xc2\x91\x93\xa1p\xa1m\x01"),
    ],
)
def test_the_other_stored_items(stored, packed):
    assert encode(stored) == packed


def test_the_manifest():
    written = Manifest(checkpoint=1, log=2, synced=3, oldest=1, seeds={"log-0000000002": 4}).to_bytes()
    text = b'{"format":2,"checkpoint":1,"log":2,"synced":3,"oldest":1,"seeds":{"log-0000000002":4}}'
    assert written[:-9] == text.ljust(502) + b"\n"
    longest = Manifest(checkpoint=10**9, log=10**9, synced=2**64 - 1, oldest=10**9)
    for name in ["checkpoint-1000000000", *(f"log-{10**9 + step}" for step in range(20))]:
        longest = longest.naming(name, 2**32 - 1)
    assert len(longest.to_bytes()) == 512
