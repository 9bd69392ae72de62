"""What the kernels are written with: extensions to numba, the memory layout, and programs."""

from . import assumptions

assumptions.check()
