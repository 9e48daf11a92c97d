"""The aerial thesis's Table 5.1, with its baseline and its second LSTM.

python -m mvbev.sweep --sweep=configs/sweeps/thesis_table_5_1.py --data=DIR --workdir=runs/table_5_1
"""

from collections.abc import Iterator

FIGURES = ("mota", "idf1", "motp", "fp", "fn", "id_switches", "angle_error")
PUBLISHED = {
    "transtrack": (78.1, 86.8, 81.3, 716, 333, 41, None),
    "transtrack_angle": (73.5, 82.4, 75.1, 715, 531, 70, 55.6),
    "transtrack_angle_ce": (70.5, 81.7, 75.4, 896, 498, 75, 55.6),
    "transtrack_angle_focal": (71.0, 81.5, 75.1, 791, 584, 66, 54.6),
    "transtrack_reid": (78.5, 86.0, 82.1, 570, 453, 48, None),
    "transtrack_lstm": (76.5, 80.2, 81.3, 716, 333, 118, None),
    "transtrack_bilstm": (None, None, None, None, None, 120, None),
}
NOTES = (
    "The published figures are on KIT AIS. Ours use oriented boxes, and give AE, only on the "
    "sequences whose XML has headings.",
    "Departure: training starts from ImageNet, not CrowdHuman, unless `pretrained` is set.",
    "Departure: square crops and tiles, one cycle of the learning rate, and no dropout.",
    "Departure: lost tracks are matched last, and an LSTM's first move has a wider limit. "
    "docs/thesis.md lists the smaller ones.",
)


def get_sweep(dataset: str = "kit_ais") -> Iterator[dict]:
    for method, published in PUBLISHED.items():
        run: dict = {"name": method, "config": f"{method}:{dataset}", "size": "thesis"}
        if method.endswith("lstm"):
            run["start_from"] = "transtrack"
        yield run | {"published": dict(zip(FIGURES, published, strict=True))}
