"""State on disk: a checkpoint of every estimator, a log of the changes since, and a manifest of the two.

The files: `records` is their format, `checkpoint` and `log` write them, and `manifest` says which must exist.
A running server: `store` decides when to write, in a `folder` that it owns, and `space` watches the disk.
Reading back: `recovery` takes all or refuses, `salvage` takes what is left, and `backup` copies.
`recording` keeps the input for those who ask.
"""
