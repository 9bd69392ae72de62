"""Recursive least squares as the textbook has it, one number at a time. update.py is the same on vectors.

With forgetting λ and a sample (φ, y) of weight w, the matrix-inversion lemma gives

    e = y − φᵀθ
    K = Pφ / (λ/w + φᵀPφ)
    θ ← θ + Ke
    P ← (P − KφᵀP) / λ

The subtraction can leave P indefinite. Bierman's form of it works on P = U·diag(d)·Uᵀ, with U unit upper
triangular, and only ever multiplies a d by a positive number.
"""

import numpy as np

from ...arrays import Array


def bierman_update(
    theta: Array, U: Array, d: Array, phi: Array, y: float, weight: float = 1.0, forgetting: float = 1.0
) -> float:
    """Update θ, U and d in place, and return the innovation e."""
    n = len(theta)
    e = y - phi @ theta
    f = U.T @ phi
    d /= forgetting  # P ← P / λ
    v = weight * d * f
    gain = np.zeros(n)  # becomes wPφ = Uv
    alpha = 1.0  # becomes 1 + wφᵀPφ
    for j in range(n):
        earlier, alpha = alpha, alpha + f[j] * v[j]  # α_j = α_{j−1} + f_j·v_j
        d[j] *= earlier / alpha
        pull = f[j] / earlier
        for i in range(j):
            U[i, j], gain[i] = U[i, j] - gain[i] * pull, gain[i] + U[i, j] * v[j]
        gain[j] = v[j]
    theta += gain * (e / alpha)  # K = gain / α
    return float(e)
