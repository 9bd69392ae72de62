"""The recursion itself: the update, the step around it, and the loops that feed it."""
