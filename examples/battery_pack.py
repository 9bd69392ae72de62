"""A pack of cells in series, each tracking its open-circuit voltage, resistances and time constant.

A cell is R0 in series with R1 and a capacitor side by side, and I is positive while charging. One whose R0
stands clearly above its neighbours' is flagged. The pack is simulated unless a log is given.
"""

import argparse

import numpy as np
from local_server import LocalServer
from scipy.signal import lfilter

from rls_service import Client
from rls_service.tables import open_table

SPEC = {
    "formula": "V = ocv + (R0 + R1)*I + tau*(R0*d(I) - d(V))",
    "parameters": ["ocv", "R0", "R1", "tau"],
    "bandwidth": 0.1,  # Hz. Quicker effects count as R0.
}
MEMORY = 200  # seconds
BLOCK = 100  # samples in one request
WORN = 1.2  # times the pack's median R0
CELLS, AGEING = 24, 17


def simulated_pack():
    """Two hours of driving at 10 Hz, with a stop. Gives current, voltages and the true parameters."""
    random, samples = np.random.default_rng(0), 72_000
    current = np.repeat(random.normal(-1, 4, samples // 50), 50)
    current[12_000:24_000] = 0
    charge = 0.9 + np.cumsum(current) * 0.1 / 3600 / 20  # of a 20 Ah cell
    ocv = 3.3 + 0.9 * charge[:, None] + random.normal(0, 0.005, CELLS)
    r0 = np.tile(random.normal(0.025, 0.001, CELLS), (samples, 1))
    r0[:, AGEING] *= np.interp(np.arange(samples), [36_000, samples], [1, 1.4])
    r1, tau = random.normal(0.012, 0.001, CELLS), 8.0
    relaxing = lfilter([0.05, 0.05], [tau + 0.05, 0.05 - tau], current)  # the current through R1
    voltages = ocv + r0 * current[:, None] + r1 * relaxing[:, None] + random.normal(0, 0.002, ocv.shape)
    return (
        current + random.normal(0, 0.02, samples),
        voltages,
        np.stack(np.broadcast_arrays(ocv, r0, r1, tau), -1),
    )


def read_log(path, current, voltages):
    with open_table(path, [current, *voltages]) as table:
        rows = table.read()
    return rows[:, 0], rows[:, 1:]


def track(client, current, voltages, sample_time):
    """After each block θ, which is NaN unless `ok`, and the flagged cells. Then the last trusted estimate."""
    pace = {"sample_time": sample_time, "forgetting": 1 - sample_time / MEMORY}
    client.create("pack", SPEC | pace | {"count": voltages.shape[1]})
    thetas, flags = [], []
    for start in range(0, len(current), BLOCK):
        rows = slice(start, start + BLOCK)
        pack = client.run("pack", {"I": current[rows], "V": voltages[rows]})
        thetas.append(np.where(np.equal(pack.status, "ok")[:, None], pack.theta, np.nan))
        flags.append(worn(pack.trusted) if pack.trusted else np.zeros(voltages.shape[1], bool))
    return np.array(thetas), np.array(flags), pack.trusted


def worn(trusted):
    r0, stderr = trusted.theta[:, 1], trusted.stderr[:, 1]
    return r0 - 3 * stderr > WORN * np.nanmedian(r0)


def plot(current, thetas, flags, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(5, sharex=True, figsize=(9, 7), layout="constrained")
    k, shown = BLOCK * np.arange(1, len(thetas) + 1), thetas * [1, 1000, 1000, 1]
    axes[0].plot(current, "C7", linewidth=0.5)
    for each, values in zip(axes[1:], shown.transpose(2, 0, 1), strict=True):
        each.plot(k, values, "C0", linewidth=0.5)
    for cell in np.flatnonzero(flags.any(axis=0)):
        axes[2].plot(k, np.where(flags[:, cell], shown[:, cell, 1], np.nan), "C3", label=f"cell {cell}")
        axes[2].legend(title="flagged", loc="upper left", frameon=False)
    for each, label in zip(axes, ("current, A", "ocv, V", "R0, mΩ", "R1, mΩ", "tau, s"), strict=True):
        each.set_ylabel(label)
    axes[-1].set_xlabel("sample")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", metavar="FILE", help="any file that `rls-service fit` reads")
    parser.add_argument("--current", default="Current", metavar="COLUMN")
    parser.add_argument("--voltage", default=["Voltage"], nargs="+", metavar="COLUMN", help="one a cell")
    parser.add_argument("--sample-time", default=0.1, type=float, metavar="SECONDS", help="of the log")
    parser.add_argument("--plot", metavar="FILE", help="save a picture; needs matplotlib")
    given = parser.parse_args()
    try:
        log = read_log(given.log, given.current, given.voltage) if given.log else simulated_pack()
    except (ValueError, OSError) as error:
        raise SystemExit(error) from None
    with LocalServer() as server, Client(server.endpoint) as client:
        thetas, flags, trusted = track(client, *log[:2], given.sample_time if given.log else 0.1)
    if trusted is None:
        raise SystemExit("No estimate was confirmed. The log needs some minutes of varying current.")
    for cell, (ocv, r0, r1, tau) in enumerate(trusted.theta * [1, 1000, 1000, 1]):
        told = f"cell {cell:2}  {ocv:.3f} V  R0 {r0:.1f} mΩ  R1 {r1:.1f} mΩ  tau {tau:.1f} s"
        print(told + "  AGEING" * int(flags[-1, cell]))
    if given.plot:
        plot(log[0], thetas, flags, given.plot)
