"""Standard errors that allow for residuals which are correlated in time."""

import numpy as np

from rls_service.arrays import Array

_FEWEST_COSINES = 4


def widened_covariance(white: Array, pulls: Array, rank: int) -> Array:
    """θ's covariance, from that under `white` noise and from each row's pull on θ, P·φ·w·e, in order.

    A slow disturbance or a misfit makes neighbouring rows pull alike. So each variance is also measured, from
    the pulls' slowest cosines, and the larger counts. Alone, that measure would fail where one short move
    holds all the information.
    """
    from scipy.fft import dct
    from scipy.special import ndtri, stdtrit

    rows = len(pulls)
    if rows <= rank:
        return white
    # More cosines would be steadier, but would reach past the band in which slow noise lies.
    cosines = dct(pulls, axis=0, norm="ortho")[1 : 1 + max(round(0.4 * rows ** (2 / 3)), _FEWEST_COSINES)]
    measured = np.square(cosines).mean(axis=0) * rows * rows / (rows - rank)
    measured *= (stdtrit(len(cosines), 0.975) / ndtri(0.975)) ** 2  # So few make a 95% interval wider.
    variances = white.diagonal()
    widening = np.sqrt(np.maximum(measured / np.where(variances > 0, variances, np.inf), 1.0))
    return white * np.outer(widening, widening)
