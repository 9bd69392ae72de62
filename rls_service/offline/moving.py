"""Moving least squares: at each point, a polynomial fitted to the data nearby."""

import math
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from rls_service.arrays import numbers
from rls_service.checks import whole_number
from rls_service.offline.arrays import columns, complete, in_order, row_weights

MAX_BASIS = 500
_MAX_NEIGHBOURS = 2048  # for the default radius
_TRIAL_SITES = 2000
_WORKSPACE = 1_000_000  # numbers in one batch of local problems


class MovingFit:
    """The result of `moving_lstsq`. Call it, or `predict`, at any points."""

    def __init__(self, x: Any, y: Any, degree: int, radius: Any, weights: Any) -> None:
        from scipy.spatial import KDTree

        outputs = columns("y", y)
        given = columns("x", x, len(outputs.values))
        w = row_weights(weights, len(outputs.values))
        used = complete(given.values, outputs.values, w[:, None]) & (w > 0)
        self.names, self.degree = given.names, whole_number("degree", degree, 0, 20)
        self.rows, self.skipped = int(used.sum()), int((~used).sum())
        self._one_output, dimensions = outputs.was_vector, len(given.names)
        terms = math.comb(dimensions + degree, degree)
        if terms > MAX_BASIS:
            raise ValueError(
                f"degree {degree} in {dimensions} dimensions has {terms} terms; the limit is {MAX_BASIS}"
            )
        self._monomials = [
            list(axes)
            for order in range(degree + 1)
            for axes in combinations_with_replacement(range(dimensions), order)
        ]

        # Repeated measurements at one site act as their weighted mean, and count as one neighbour.
        sites, which = np.unique(given.values[used], axis=0, return_inverse=True)
        if len(sites) < terms:
            raise ValueError(f"degree {degree} needs {terms} different points, and there are {len(sites)}")
        self._weights = np.bincount(which.ravel(), w[used])
        sums = [np.bincount(which.ravel(), w[used] * column) for column in outputs.values[used].T]
        self._values = np.transpose(sums) / self._weights[:, None]
        self._origin, span = sites.min(axis=0), np.ptp(sites, axis=0)
        self.radius = None if radius is None else _checked_radius(radius, dimensions)
        self._unit = np.where(span > 0, span, 1.0) if self.radius is None else self.radius
        self._sites = (sites - self._origin) / self._unit
        self._tree = KDTree(self._sites)
        self.neighbours: int | None = None  # how many sites the default radius holds
        if radius is None:
            fewest = min(2 * terms + 1, len(sites))
            # On a grid a site's neighbours may all share its line, so the step between lines counts too.
            steps = [np.median(gaps) for axis in self._sites.T if len(gaps := np.diff(np.unique(axis)))]
            self._reach = max(self._tree.query(self._sites, [fewest])[0].max(), math.hypot(*steps))
            self.neighbours = self._cross_validate(fewest)

    def predict(self, x: Any, *, unreached: str = "raise") -> Any:
        """The fit at x. Where too few points are in reach it raises, or gives NaN if `unreached="nan"`."""
        if unreached not in ("raise", "nan"):
            raise ValueError(f'unreached must be "raise" or "nan", not {unreached!r}')
        single = np.ndim(x) == (0 if len(self.names) == 1 else 1)
        given = in_order("x", np.reshape(x, (1, -1)) if single else x, self.names)
        present = complete(given)
        points = (given[present] - self._origin) / self._unit
        found = self._adaptive(points) if self.radius is None else self._fixed(points)
        lost = np.isnan(found).any(axis=1)
        if lost.any() and unreached == "raise":
            raise ValueError(
                f"too few points are in reach of x = {given[present][lost][0].tolist()} for a polynomial "
                f"of degree {self.degree} ({lost.sum()} of {len(given)} places): give a larger radius, "
                'a lower degree, or unreached="nan"'
            )
        values = np.full((len(given), found.shape[1]), np.nan)
        values[present] = found
        return values[0 if single else slice(None), 0 if self._one_output else slice(None)]

    __call__ = predict

    def _fixed(self, points: np.ndarray) -> np.ndarray:
        most = self._tree.query_ball_point(points, 1.0, return_length=True).max(initial=1)
        return self._local_fits(points, int(most), radius=1.0)[0]

    def _adaptive(self, points: np.ndarray) -> np.ndarray:
        """Widens the radius where the neighbours lie too nearly in line, as on a grid of unequal steps."""
        values = np.full((len(points), self._values.shape[1]), np.nan)
        waiting = self._tree.query(points)[0] <= self._reach
        count = self.neighbours or 1
        while waiting.any():
            found, _, gains = self._local_fits(points[waiting], count)
            values[waiting] = found
            waiting[waiting] = ~(gains < 10)
            if count >= min(len(self._sites), 4 * _MAX_NEIGHBOURS):
                break
            count = min(2 * count, len(self._sites))
        return values

    def _cross_validate(self, fewest: int) -> int:
        """The number of neighbours that best predicts a site from the others."""
        trial = np.random.default_rng(0).permutation(len(self._sites))[:_TRIAL_SITES]
        most = max(min(len(self._sites), _MAX_NEIGHBOURS), fewest)
        scores: dict[int, float] = {}
        for count in np.unique(np.geomspace(fewest, most, 12).round().astype(int)).tolist():
            values, leverages, _ = self._local_fits(self._sites[trial], count)
            left_out = (self._values[trial] - values) / np.maximum(1 - leverages, 1e-6)[:, None]
            # A sum of logarithms, so that no output's units matter.
            scores[count] = np.log(self._weights[trial] @ left_out**2 + 1e-300).sum()
            if scores[count] > min(scores.values()) + 0.5:
                break
        return min(scores, key=scores.__getitem__)

    def _local_fits(
        self, points: np.ndarray, count: int, radius: float | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each point: the value, the nearest site's share in it, and the factor on the data's noise."""
        values = np.empty((len(points), self._values.shape[1]))
        shares, gains = np.empty(len(points)), np.empty(len(points))
        batch = max(_WORKSPACE // (count * len(self._monomials)), 1)
        for start in range(0, len(points), batch):
            part = slice(start, start + batch)
            distances, near = self._tree.query(points[part], range(1, count + 1))
            reach = radius or distances[:, -1:] * (2 if count == len(self._sites) else 1)
            r = np.minimum(distances / np.maximum(reach, 1e-300), 1.0)
            root_w = (1 - r) ** 2 * np.sqrt((4 * r + 1) * self._weights[near])  # Wendland's C² weight
            offsets = self._sites[near] - points[part, None]
            basis = np.stack([offsets[..., axes].prod(axis=-1) * root_w for axes in self._monomials], axis=-1)
            sizes = np.abs(basis).max(axis=1, keepdims=True)
            basis /= np.where(sizes > 0, sizes, 1.0)
            # Centred on the point, the polynomial's value is its constant: the first row of the inverse.
            first = np.linalg.pinv(basis, rtol=1e-11)[:, :1]
            fixed = np.abs(first @ basis - np.eye(1, basis.shape[-1])).max(axis=(1, 2)) < 1e-7
            shape = first[:, 0] * root_w / np.where(fixed, sizes[:, 0, 0], np.nan)[:, None]
            values[part] = np.einsum("pk,pko->po", shape, self._values[near])
            shares[part], gains[part] = shape[:, 0], np.linalg.norm(shape, axis=1)
        return values, shares, gains


def moving_lstsq(x: Any, y: Any, degree: int = 2, *, radius: Any = None, weights: Any = None) -> MovingFit:
    """A smooth function through scattered data. x is (points,) or (points, dimensions).

    A point's weight falls to zero at `radius`: a number, or one per dimension. By default the radius follows
    the density of the data, holding the number of neighbours that cross-validation finds best.
    """
    return MovingFit(x, y, degree, radius, weights)


def _checked_radius(radius: Any, dimensions: int) -> np.ndarray:
    values = numbers(radius, "radius")
    if values.shape not in ((), (dimensions,)) or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"radius must be a positive number, or one per dimension, not {radius!r}")
    return values
