"""Windows' default event loop, as far as it can be had elsewhere."""

import asyncio

import pytest


class _Proactor(asyncio.SelectorEventLoop):
    def add_reader(self, *_):
        raise NotImplementedError

    add_writer = remove_reader = remove_writer = add_signal_handler = add_reader


@pytest.fixture
def proactor(monkeypatch):
    """Every new loop is one that cannot watch a descriptor, under the name by which Tornado knows it."""
    monkeypatch.setattr(asyncio, "ProactorEventLoop", _Proactor, raising=False)
    monkeypatch.setattr(asyncio.events, "new_event_loop", _Proactor)
