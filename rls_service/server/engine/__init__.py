"""Requests in; replies, messages for subscribers and journal items out. No socket or file is touched.

A change goes down through `dispatch`, `changes` and `actions` to an estimator in the `registry`, and comes
up through `replies` and the `feed`. `admission` lets it in by its `numbering` and the `journal`'s room, and
records it. `queries` change nothing. All but a quick sample is a job, which takes turns in `lines` and hands
what is long to the `workers`.
"""
