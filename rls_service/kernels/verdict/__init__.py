"""Judging the estimate: the noise, changes of the plant, and the status."""
