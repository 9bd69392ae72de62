"""State on disk: a checkpoint of every estimator, and a log of the changes since.

`records` is the file format, `checkpoint` and `log` are the two kinds of file, `store` is the folder that
holds them, `redo` makes logged changes again, and `recording` keeps the input for those who ask.
"""
