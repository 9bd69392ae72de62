"""The public home of `Structure`."""

from rls_service.model.structure import Structure

__all__ = ["Structure"]
