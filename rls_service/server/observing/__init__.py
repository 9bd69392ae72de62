"""What an operator sees: the `reporter`'s log lines, and Prometheus `metrics`.

Each reads the engine's counters and registry from a thread of its own, and changes no estimator.
"""
