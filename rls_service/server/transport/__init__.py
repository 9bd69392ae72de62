"""ZeroMQ's side of the server.

`sockets` opens them. `inbox` reads requests, `outbox` sends replies, and `publisher` serves subscribers.
`waiter` sleeps between requests, and `rhythm` tells it when the next is due.
"""
