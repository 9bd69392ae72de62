"""Standard errors for rows that have passed a low-pass filter, so that neighbours repeat each other."""

import numpy as np

from rls_service.arrays import Array

_FEWEST_COSINES = 4


def filtered_covariance(P: Array, slopes: Array, errors: Array, rank: int, share: float) -> Array:
    """θ's covariance. The rows are weighted, and `share` is what the filter leaves of white noise's power.

    If the noise was white before the filter, that share of the rows is independent. A slow disturbance or a
    misfit leaves fewer, so each variance is also measured, from the slowest cosines of the rows' pulls on θ,
    and the larger counts. Alone, that measure would fail where one short move holds all the information.
    """
    from scipy.fft import dct
    from scipy.special import ndtri, stdtrit

    independent = share * len(errors)
    if independent < rank + 1:
        return np.full_like(P, np.nan)
    white = P * (errors @ errors) / (independent - rank)
    # More cosines would be steadier, but would reach past the band in which slow noise lies.
    count = max(round(0.4 * independent ** (2 / 3)), _FEWEST_COSINES)
    cosines = dct(errors[:, None] * slopes @ P, axis=0, norm="ortho")[1 : count + 1]
    measured = len(errors) * np.square(cosines).mean(axis=0) * independent / (independent - rank)
    measured *= (stdtrit(count, 0.975) / ndtri(0.975)) ** 2  # So few cosines make a 95% interval wider.
    variances = white.diagonal()
    widening = np.sqrt(np.maximum(measured / np.where(variances > 0, variances, np.inf), 1.0))
    return white * np.outer(widening, widening)
