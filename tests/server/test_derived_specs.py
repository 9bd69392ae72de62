"""A spec's expressions are parsed away from the estimation loop."""

import threading

import pytest

from rls_service import ServiceError
from rls_service.language import derived
from rls_service.server.engine import actions


def test_expressions_are_parsed_in_another_thread_than_a_short_plain_spec(client, monkeypatch):
    threads = {}

    def spy(module, name):
        original = getattr(module, name)

        def noting(*arguments):
            threads.setdefault(name, threading.get_ident())
            return original(*arguments)

        monkeypatch.setattr(module, name, noting)

    spy(actions, "origin_of")
    spy(derived, "parse")
    client.create("plain", {"n": 1})
    with pytest.raises(ServiceError, match="'mass' is unknown"):
        client.create("wrong", {"n": 1, "derived": {"weight": "9.81*mass"}})
    assert threads["parse"] != threads["origin_of"]
