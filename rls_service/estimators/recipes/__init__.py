"""What differs from model to model: each `Method` turns its spec into a recipe for the kernels."""

from . import dynamic, formula, fusion, gradient, noise_models, unbiased  # noqa: F401 (each registers its methods)
from .method import Method, method_for

__all__ = ["Method", "method_for"]
