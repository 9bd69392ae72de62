"""The update of textbook.py on vectors: the one update behind every estimator.

Loops run over tiles of parameters (see native/simd.py), so `v.d[t]` is a few pivots of one estimator, or
one pivot of several. The textbook's single loop is split in three, so that each part fills a vector:

    sweep(projects)   f = Uᵀφ
    update_pivots     α, d and v, which need no U
    sweep(updates)    U and the gain, then θ
"""

from ..native.jit import inline
from ..native.simd import (
    Value,
    add_to_column,
    element,
    preceding,
    running_total,
    total,
    where,
)
from ..native.state import State

LARGEST_SQUARE = 1e150  # of f or e. Past it something could overflow, and the sample counts as missing.
LARGEST_LEVERAGE = 1e200
OVERWHELMING = 1e6  # times n²: the leverage from which the usual update cancels too many digits
LARGEST_VARIANCE = 1e150  # forgetting stops here, so that the textbook recursion stays finite


@inline
def piece_of(s: State, t: int, j: int) -> int:
    """The index in `s.tiled.U` of the t-th tile of column j.

    U is cut into squares of one tile's height and width. They are stored column by column, as is each square.
    """
    column = j // s.tile
    return (column * (column + 1) // 2 + t) * s.tile + j % s.tile


@inline
def innovate(s: State) -> Value:
    """e = y − φᵀθ for each output. Returns Σe²."""
    v = s.tiled
    squares = s.zero
    for output in range(s.outputs):
        prediction = v.zero
        for t in range(s.tiles):
            prediction += v.phi[t] * v.theta[output, t]
        error = s.y[output] - total(prediction)
        s.innovation[output] = error
        squares += error * error
    return squares


@inline
def add_gain(s: State) -> None:
    """The monitors' sums of the gain (see verdict/excitation.py), which is known only after `sweep`."""
    v = s.tiled
    for t in range(s.tiles):
        v.fresh_reach[t] += v.gain[t] * s.reach_factor * v.gain[t]
        for output in range(s.outputs):
            v.score[output, t] += v.gain[t] * s.score_factor[output]


@inline
def ignore_gain(s: State) -> None:
    s.reach_factor = 0.0
    for output in range(s.outputs):
        s.score_factor[output] = 0.0


@inline
def sweep(s: State, updates: bool, projects: bool) -> None:
    """One pass over U, which `updates` it and forms the gain, then `projects` f = Uᵀφ.

    In a block, one sample's update and the next one's projection share a pass.
    """
    v, piece = s.tiled, 0  # U is stored in the order of these loops
    for column in range(s.tiles):
        products, first, row = s.squares.zero, column * s.tile, 0
        while row < column:
            gain = v.gain[row]
            for j in range(s.tile):
                u = v.U[piece + j]
                if updates:
                    u, gain = u - gain * s.pull[first + j], gain + u * s.spread[first + j]
                    v.U[piece + j] = u
                products = add_to_column(products, j, u * v.phi[row])
            if updates:
                v.gain[row] = gain
            piece += s.tile
            row += s.one  # hidden from LLVM, which would unroll the loop and run out of registers
        # On the diagonal, the first column is a unit vector and stays one.
        u = v.U[piece] if s.tile > 1 else v.zero + 1.0
        gain, products = u * s.spread[first], add_to_column(products, 0, u * v.phi[column])
        for j in range(1, s.tile):
            u = v.U[piece + j]
            if updates:
                u, gain = u - gain * s.pull[first + j], gain + u * s.spread[first + j]
                v.U[piece + j] = u
            products = add_to_column(products, j, u * v.phi[column])
        piece += s.tile
        if updates:
            v.gain[column] = gain
        if projects:
            v.f[column] = total(products)
    if updates:
        for output in range(s.outputs):
            for t in range(s.tiles):
                v.theta[output, t] += v.gain[t] * s.move[output]  # θ ← θ + Ke
        add_gain(s)


@inline
def examine(s: State, most_leverage: Value) -> Value:
    """Finds the innovation, and d after forgetting. Returns whether wφᵀPφ is below `most_leverage`.

    The same sum catches an f or an e that is NaN or could overflow.
    """
    v = s.tiled
    load = v.zero
    for t in range(s.tiles):
        grown = v.d[t] * s.growth
        v.aged[t] = where(grown <= LARGEST_VARIANCE, grown, v.d[t])  # P / λ
        load += (v.aged[t] + most_leverage * (1 / LARGEST_SQUARE)) * (v.f[t] * v.f[t])
    # NaN fails both comparisons.
    return (s.weight * total(load) < most_leverage) & (s.weight * innovate(s) < LARGEST_SQUARE)


@inline
def update_pivots(s: State) -> None:
    """The part of P ← P − Pφ(1/w + φᵀPφ)⁻¹φᵀP that falls on d, and the coefficients for `sweep`."""
    v = s.tiled
    carried = alpha = inverse = v.zero + 1.0
    for t in range(s.tiles):
        f, weighted = v.f[t], v.aged[t] * s.weight
        earlier, earlier_inverse = alpha, inverse
        terms = weighted * (f * f)
        alpha = running_total(terms, carried)  # α_j = 1 + w·Σ_{i≤j} d_i·f_i²
        carried = carried + total(terms) if s.tile > 1 else alpha
        if s.tiles == 1 and s.tile > 1:  # dividing twice in parallel beats waiting for 1 / α
            v.pull[t] = f / preceding(alpha, earlier)
        inverse = 1.0 / alpha
        v.d[t] = v.aged[t] * (preceding(alpha, earlier) * inverse)
        v.spread[t] = weighted * f
        if s.tiles > 1 or s.tile == 1:
            v.pull[t] = f * preceding(inverse, earlier_inverse)
    s.damping = element(inverse, s.tile - 1)
    for output in range(s.outputs):
        s.move[output] = s.innovation[output] * s.damping


@inline
def project(s: State) -> Value:
    sweep(s, False, True)
    return examine(s, LARGEST_LEVERAGE)


@inline
def correct(s: State) -> None:
    """The update for a row that is not a new sample, and so is kept from the monitors."""
    ignore_gain(s)
    update_pivots(s)
    sweep(s, True, False)


@inline
def leverage(s: State) -> float:
    """wφᵀPφ after forgetting, for a stage that runs between `project` and `correct`."""
    v = s.tiled
    terms = v.zero
    for t in range(s.tiles):
        terms += v.aged[t] * (v.f[t] * v.f[t])
    return s.weight * total(terms)
