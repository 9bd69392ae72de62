"""Which figures the report of a fit shows."""

from typing import Any

import numpy as np

from rls_service.report import figures  # isort: skip  # It names the extra if Bokeh is absent.
from bokeh.layouts import column
from bokeh.models import ColumnDataSource

from rls_service import offline
from rls_service.model import Model
from rls_service.playback import Trajectory
from rls_service.report.page import PageSection, render
from rls_service.rows import SECONDS_IN

from .fit_summary import estimate_rows, fact_rows, headline, parameter_rows

MOST_PLOTS_A_SECTION = 24


def report(result: offline.LogFit, summary: dict[str, Any], trajectory: Trajectory | None) -> str:
    plots = _Plots(result)
    sections = [plots.data(), plots.fit()]
    if trajectory and trajectory.points:
        sections.append(plots.parameters(trajectory, summary["online"]))
    sections.append(plots.residuals())
    if result.structure:
        sections.append(plots.dynamics())
    return render(
        title=headline(summary),
        subtitle=summary["file"],
        parameters=estimate_rows(summary),
        facts=fact_rows(summary),
        warnings=summary["warnings"],
        remarks=summary["reasons"] + [f"Reading: {note}." for note in summary["notes"]],
        sections=[section for section in sections if section.plots],
    )


class _Plots:
    def __init__(self, result: offline.LogFit) -> None:
        self._result, self._held = result, result.held
        times = self._held.t
        self._start = 0.0 if times is None else float(np.nanmin(times))
        self._axis, self._unit, self._label = self._position(self._held.row, times), 1.0, "row"
        if times is not None or result.sample_time:
            span = np.nanmax(self._axis)
            name, self._unit = next((u for u in reversed(SECONDS_IN.items()) if span >= 5 * u[1]), ("s", 1.0))
            self._axis, self._label = self._axis / self._unit, f"time from the start ({name})"
        self._shared: dict[str, Any] = {}
        self._check = result.validation
        self._outputs, self._measured, self._is_filtered = result.y_names, self._held.y, False
        if isinstance(fit := result.fit, offline.FormulaFit):
            self._is_filtered, term = fit.bandwidth < np.inf, fit.spec.equation.measured
            name = term.value[0] if term.kind == "signal" else "the terms without parameters"
            self._outputs, self._measured = [name + ", filtered" * self._is_filtered], fit.measured[:, None]
            self._predicted = fit.measured - fit.residuals
        elif result.structure:
            self._predicted = self._check.predicted if self._check else np.full(self._held.y.shape, np.nan)
        else:
            self._predicted = result.fit.predict(self._held.x)
        self._predicted = self._predicted.reshape(self._measured.shape)

    def _position(self, rows: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        if times is not None:
            return times - self._start
        step = self._result.sample_time
        return (rows - self._held.row[0]) * step if step else rows

    def _signals(self, title: str, lines: dict[str, np.ndarray], height: int) -> Any:
        plot = figures.signals(title, self._axis, lines, self._label, height=height, **self._shared)
        self._shared = {"x_range": plot.x_range}
        return plot

    def data(self) -> PageSection:
        columns = zip(
            self._result.y_names + self._result.x_names, [*self._held.y.T, *self._held.x.T], strict=True
        )
        plots = [
            self._signals(name, {name: values}, 180) for name, values in list(columns)[:MOST_PLOTS_A_SECTION]
        ]
        extent = "" if self._result.all_held else f"The first {len(self._held):,} rows. "
        return PageSection(
            "Data", f"{extent}Drag to pan; the tools at a plot's edge zoom.", plots, len(plots) > 4
        )

    def fit(self) -> PageSection:
        plots = []
        for i, name in enumerate(self._outputs):
            lines = {"measured": self._measured[:, i]}
            lines["one step ahead" if self._result.structure else "fitted"] = self._predicted[:, i]
            if self._check and self._result.x_names and self._result.fit.model.stable:
                simulated = self._check.simulated.reshape(self._held.y.shape)
                lines["simulated from the input alone"] = simulated[:, i]
            plots.append(self._signals(name, lines, 320))
        return PageSection("Fit", "Click an entry of the legend to hide its line.", plots)

    def parameters(self, trajectory: Trajectory, online: dict[str, Any]) -> PageSection:
        rows, times, theta, stderr = map(np.array, zip(*trajectory.points, strict=True))
        position = self._position(rows, None if self._held.t is None else times) / self._unit
        names = [row[0] for row in parameter_rows({**online, "y": self._result.y_names})[1:]]
        plots = []
        for i, name in enumerate(names[:MOST_PLOTS_A_SECTION]):
            data = figures.band_data(position, theta[:, i], stderr[:, i])
            y_range = figures.settled_range(data)
            plots.append(figures.band(name, ColumnDataSource(data), self._label, y_range=y_range))
        options = (
            ", ".join(f"{key} = {value}" for key, value in trajectory.settings.items()) or "no forgetting"
        )
        caption = f"The online estimate ({options}), with its 95% interval."
        return PageSection("Parameters over time", caption, plots, paired=True)

    def residuals(self) -> PageSection:
        errors, outputs = self._measured - self._predicted, len(self._outputs)
        if self._is_filtered:
            plot = self._signals(f"Residual of {self._outputs[0]}", {"residual": errors[:, 0]}, 220)
            caption = (
                "The filter makes neighbours alike. A pattern that follows the signals is a missing term."
            )
            return PageSection("Residual", caption, [plot])
        check = self._check if self._result.structure else _whiteness(errors)
        plots = []
        for i, name in enumerate(self._outputs if check else ()):
            assert check is not None
            lags = np.arange(len(check.autocorrelation))
            auto = check.autocorrelation.reshape(len(lags), outputs)[1:, i]
            plots.append(self._signals(f"Residual of {name}", {"residual": errors[:, i]}, 220))
            plots.append(figures.correlation("Its autocorrelation", lags[1:], auto, check.bound))
            for j, input_name in enumerate(self._result.x_names if self._result.structure else ()):
                cross = check.cross_correlation.reshape(len(lags), outputs, -1)[:, i, j]
                plots.append(
                    figures.correlation(f"Its correlation with {input_name}", lags, cross, check.bound)
                )
        caption = "A good model leaves white noise: 99% of its correlations then lie within the band."
        return PageSection("Residual tests", caption, plots[:MOST_PLOTS_A_SECTION], paired=True)

    def dynamics(self) -> PageSection:
        model, inputs, outputs = self._result.fit.model, self._result.x_names, self._result.y_names
        if not inputs:
            model, inputs = model.noise_model(), [f"noise of {name}" for name in outputs]
        responses = {
            f"{input_name} → {name}": ColumnDataSource(figures.response_data(model, j, i))
            for i, name in enumerate(outputs)
            for j, input_name in enumerate(inputs)
        }
        bode = figures.response(responses, "rad/s" if model.sample_time else "rad/sample")
        plots = [
            figures.pole_zero(ColumnDataSource(figures.pole_zero_data(model))),
            column(*bode, sizing_mode="stretch_width"),
        ]
        caption = (
            "A stable model has every pole inside the unit circle. A triangle marks one beyond the plot."
        )
        return PageSection("Dynamics", caption, plots, paired=True)


def _whiteness(errors: np.ndarray) -> offline.Validation | None:
    """The residuals of a static fit, tested as a signal that should be white. None if they are too few."""
    try:
        return offline.validate(Model(np.eye(errors.shape[1])[None]), None, errors)
    except ValueError:
        return None
