"""The multi-view paper's Table 1: its three variants, trained and tested on all seven cameras.

python -m mvbev.sweep --sweep=configs/sweeps/paper_table_1.py --data=DIR --workdir=runs/table_1
"""

from collections.abc import Iterator

FIGURES = ("moda", "modp", "precision", "recall", "idf1", "mota")
PUBLISHED = {
    "no_dir": (88.7, 81.7, 94.1, 94.6, 90.0, 86.5),
    "dir": (89.3, 81.7, 93.7, 95.7, 92.0, 87.4),
    "dir_axis": (89.0, 81.5, 93.6, 95.5, 91.6, 87.8),
}
NOTES = (
    "The published figures are on WILDTRACK's real images.",
    "Departure: the last checkpoint is scored, on every test step.",
    "Departure: cells are 10 cm, the decoder has instance norm, and the gates are Euclidean.",
)


def get_sweep(dataset: str = "wildtrack") -> Iterator[dict]:
    for method, figures in PUBLISHED.items():
        published = dict(zip(FIGURES, figures, strict=True))
        yield {"name": method, "config": f"{method}:{dataset}", "published": published}
