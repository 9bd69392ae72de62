"""A self-tuning PI controller that closes its loop through the service, and uses only the trusted estimate.

The plant has dead time and a noisy, coarse sensor. Its gain triples, the server is killed, the setpoint rests
for a long time, and the load steps. A fixed controller and one tuned by textbook RLS face the same.
"""

import argparse

import numpy as np
from local_server import LocalServer

from rls_service import Client

POLE, GAIN, DELAY = np.exp(-1 / 12), 2.0, 4
NOMINAL = np.array([-POLE, GAIN * (1 - POLE)])  # a1, b1
PERIOD = 0.1  # Seconds. The simulation doesn't wait for the clock, but a reply must come within this.
SPEC = {"model": "arx", "na": 1, "nb": 1, "nk": DELAY, "offset": True, "forgetting": "auto"}
SPEC["sample_time"] = PERIOD  # So that the server sees a gap in `t`.
TEXTBOOK = SPEC | {"forgetting": 0.99, "guard": False}
LOOP_GAIN = 0.5 / DELAY  # Wanted of the plant and the controller together, for each sample.
U_RANGE = (0.0, 100.0)
NOISE, RESOLUTION = 0.03, 0.1
TRIPLES, CRASH, RESTS, MOVES, END = 500, 1200, 1500, 3500, 4000
LOADS = {2000: 3.0, 2800: -2.0}  # Steps, in the units of u.


def control(client=None, name=None, pick=None, crash=lambda: None, knows_plant=False):
    """Run the loop. `pick` takes θ from a reply, or None to keep the model in use."""
    noise = np.random.default_rng(0).normal(0, NOISE, END)
    setpoint = np.where(np.arange(END) % 160 < 80, 65.0, 55.0)
    setpoint[RESTS:MOVES] = 65.0
    u, y, gain, statuses = np.full(END, 40.0), np.full(END, 60.0), np.ones(END), np.full(END, "", object)
    model, state, load = NOMINAL, 0.0, 0.0
    for k in range(DELAY, END):
        plant, load = NOMINAL * [1, 3 if k >= TRIPLES else 1], load + LOADS.get(k, 0.0)
        state = plant @ [-state, u[k - DELAY] - 40 + load]
        y[k] = RESOLUTION * np.round((60 + state + noise[k]) / RESOLUTION)
        if k == CRASH:
            crash()
        try:
            if client:
                client.set_input(name, u[k - 1])
                estimate = client.update(name, None, y[k], t=k * PERIOD)
                statuses[k], theta = estimate.status, pick(estimate)
                model = model if theta is None else theta
        except TimeoutError:  # The model in use stays, and the server will see the gap.
            statuses[k] = "no server"
        a1, b1 = plant if knows_plant else model[:2]
        # This PI controller's zero cancels the plant's pole.
        error, last_error = setpoint[k] - y[k], setpoint[k - 1] - y[k - 1]
        u[k] = np.clip(u[k - 1] + LOOP_GAIN / b1 * (error + a1 * last_error), *U_RANGE)
        gain[k] = b1 / NOMINAL[1]
    return {"setpoint": setpoint, "y": y, "gain": gain, "status": statuses}


def trusted(estimate):
    return estimate.trusted and estimate.trusted.theta


def latest(estimate):
    return None if estimate.status == "warming_up" else estimate.theta


def simulate():
    with LocalServer() as server:
        with Client(server.endpoint) as client:
            client.create("plant", SPEC)
            client.create("textbook", TEXTBOOK)
        with Client(server.endpoint, timeout=PERIOD) as client:
            return {
                "fixed": control(),
                "textbook RLS": control(client, "textbook", latest),
                "self-tuning": control(client, "plant", trusted, crash=server.crash_and_restart),
            }


def deviation(run, start, end):
    """The largest distance of y from that of a controller that knows the plant."""
    return np.abs(run["y"] - control(knows_plant=True)["y"])[start:end].max()


def plot(runs, path):
    import matplotlib.pyplot as plt

    layout = [list(runs), ["gain"] * 3]
    figure, axes = plt.subplot_mosaic(layout, figsize=(9, 5.5), layout="constrained")
    for (label, run), colour in zip(runs.items(), ("C7", "C1", "C0"), strict=True):
        axes[label].plot(run["setpoint"], "k:", run["y"], colour, linewidth=0.9)
        axes[label].set(title=label, xlim=(TRIPLES - 100, TRIPLES + 500), ylim=(35, 85))
        axes["gain"].plot(run["gain"], colour, linewidth=0.9)
    for status, colour in (("unexcited", "C2"), ("no server", "k")):
        marked = np.flatnonzero(runs["self-tuning"]["status"] == status)
        axes["gain"].plot(marked, np.full(len(marked), 0.3), "s", color=colour, markersize=3, label=status)
    axes["fixed"].set(ylabel="y, as the gain triples")
    axes["gain"].set(xlabel="sample", ylabel="gain of the model in use", ylim=(0, 6))
    axes["gain"].legend(ncols=2, loc="upper left", frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save a picture; needs matplotlib")
    path = parser.parse_args().plot
    runs = simulate()
    spans = {"at the change": (TRIPLES, TRIPLES + 400), "after it": (TRIPLES + 400, RESTS)}
    spans |= {"at rest": (RESTS, MOVES), "moving again": (MOVES, END)}
    print("largest deviation" + "".join(f"{span:>15}" for span in spans) + "   gain at rest")
    for label, run in runs.items():
        cells = "".join(f"{deviation(run, *span):15.3f}" for span in spans.values())
        resting = run["gain"][RESTS:MOVES]
        print(f"{label:17}{cells}   {resting.min():.2f} to {resting.max():.2f}")
    print(f"{(runs['self-tuning']['status'] == 'no server').sum()} samples passed without the server.")
    if path:
        plot(runs, path)
