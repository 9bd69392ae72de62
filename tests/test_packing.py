"""Bulk values must unpack as the lists and bytes that they stand for."""

import msgpack
import numpy as np
import pytest

from rls_service.packing import Bulk, Packed, as_bin, concatenated, flat, labelled, pack, plain

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "vector": RANDOM.normal(size=20_000),
    "three axes": RANDOM.normal(size=(700, 2, 13)),
    "transposed": RANDOM.normal(size=(3, 6000)).T,
    "not finite": np.resize([np.nan, np.inf, -0.0], 18_000),
    "counts": np.arange(17_000),
    "large counts": np.arange(17_000) * 2**20,
    "negative": -np.arange(17_000),
}


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_a_bulk_array_unpacks_as_its_plain_form(array, binary):
    bulk = plain(array, binary, bulk=True)
    assert isinstance(bulk, Bulk)
    packed = Packed({"before": 1, "nested": [bulk, {"again": bulk}], "after": "x"})
    wanted = {"before": 1, "nested": [plain(array, binary), {"again": plain(array, binary)}], "after": "x"}
    assert msgpack.packb(msgpack.unpackb(packed.whole())) == msgpack.packb(wanted)
    assert len(packed.whole()) / 2 < packed.least_bytes() <= len(packed.whole())


def test_labels_of_any_length():
    labels, indices = ["ok", [], ["a", "b" * 300], 0, "\0"], RANDOM.integers(5, size=3000)
    assert msgpack.unpackb(pack(labelled(labels, indices, bulk=True))) == labelled(labels, indices)


def test_bytes():
    data = RANDOM.bytes(300_000)
    assert msgpack.unpackb(pack([as_bin(data), as_bin(b"x")])) == [data, b"x"]
    array = ARRAYS["transposed"]
    assert concatenated(b"a", flat(array), data) == b"a" + array.tobytes() + data
