"""Requests in; replies, messages for subscribers and journal items out. No socket or file is touched.

A change goes down through `dispatch`, `changes` and `actions` to an estimator in the `registry`, and comes
up through `replies` and the `feed`. `admission` lets it in by its `numbering` and the `journal`'s room, and
records it. `queries` change nothing. `blocks` and `creation` are slow, so they take turns in `lines`.
"""
