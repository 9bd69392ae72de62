"""From a logged file to a model: all that `rls-service fit` decides. `fitting.fit_log` is the way in.

`wanted` is what the user asked for. `batch` orders the work: the choice of a `structure`, the fit, and its
`checks`; `formula` does so for a formula. `result` is what comes out. `online` and `config` hand that to an
estimator or a server.
"""
