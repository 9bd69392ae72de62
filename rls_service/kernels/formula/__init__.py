"""Formulas: running their tapes, forming rows from named signals, and Gauss-Newton."""
