"""A sweep's table and plot: each run's mean and spread over seeds, beside published values."""

import csv
import json
import statistics
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from mvbev.evaluation.evaluate import METRICS_FILE
from mvbev.metrics.table import get_column_heading
from mvbev.sweeps.plan import Job, Sweep


class Cell(NamedTuple):
    mean: float | None
    std: float | None  # the sample's, and so undefined for one seed
    published: float | None

    def __str__(self) -> str:
        text = "-" if self.mean is None else f"{self.mean:.1f}"
        text += "" if self.std is None else f" ± {self.std:.1f}"
        return text if self.published is None else f"{text} ({self.published})"


class Row(NamedTuple):
    name: str
    finished_seed_count: int
    cells: list[Cell]


def write_report(sweep: Sweep) -> str:
    """Writes `results.md`, `.csv` and `.png`, and returns the Markdown."""
    names = dict.fromkeys(job.name for job in sweep.jobs)
    rows = [
        _summarise_seeds([job for job in sweep.jobs if job.name == name], sweep.metric_keys)
        for name in names
    ]
    with (sweep.workdir / "results.csv").open("w", newline="", encoding="utf-8") as file:
        columns = [key + part for key in sweep.metric_keys for part in ("", "_sd", "_published")]
        table_rows = [
            [name, seeds, *(value for cell in cells for value in cell)]
            for name, seeds, cells in rows
        ]
        csv.writer(file, lineterminator="\n").writerows([["name", "seeds", *columns], *table_rows])
    _plot_rows(rows, sweep.metric_keys).savefig(sweep.workdir / "results.png")

    headings = ["run", "seeds", *map(get_column_heading, sweep.metric_keys)]
    table_rows = [[name, seeds, *map(str, cells)] for name, seeds, cells in rows]
    notes = [
        "Mean ± standard deviation over seeds. Figures in brackets are published.",
        *sweep.notes,
    ]
    text = tabulate(table_rows, headings, "github", disable_numparse=True)
    text += "\n\n" + "\n".join(f"- {note}" for note in notes)
    (sweep.workdir / "results.md").write_text(text + "\n", encoding="utf-8")
    return text


def _summarise_seeds(jobs: list[Job], metric_keys: tuple[str, ...]) -> Row:
    files = [job.directory / "eval" / METRICS_FILE for job in jobs if job.is_finished()]
    scores, cells = [json.loads(file.read_text())["overall"] for file in files], []
    for key in metric_keys:
        values = [overall[key] for overall in scores if overall[key] is not None]
        mean = statistics.fmean(values) if values else None
        std = statistics.stdev(values) if len(values) > 1 else None
        cells.append(Cell(mean, std, jobs[0].published.get(key)))
    return Row(jobs[0].name, len(scores), cells)


def _plot_rows(rows: list[Row], metric_keys: tuple[str, ...]) -> Figure:
    figure = Figure(
        figsize=(2.5 + 2 * len(metric_keys), 1.4 + 0.35 * len(rows)), dpi=110, layout="constrained"
    )
    panels = figure.subplots(1, len(metric_keys), sharey=True, squeeze=False)[0]
    table, row_indices = np.array([row.cells for row in rows], float), range(len(rows))
    for axes, key, (mean, std, published) in zip(
        panels, metric_keys, table.transpose(1, 2, 0), strict=True
    ):
        axes.errorbar(mean, row_indices, xerr=np.nan_to_num(std), fmt="o", label="measured")
        axes.plot(published, row_indices, "kx", label="published")
        axes.set(
            title=get_column_heading(key),
            yticks=row_indices,
            yticklabels=[row.name for row in rows],
        )
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.grid(alpha=0.3)
    if np.isfinite(table[..., 2]).any():
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
