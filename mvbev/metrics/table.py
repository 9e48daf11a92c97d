"""Formats scores as text tables."""

from typing import Any

from tabulate import tabulate

from mvbev.records import MODEL_LABELLED_COLUMN

MODEL_LABELLED_MESSAGE = (
    "These labels are model-labelled, so the metrics measure agreement, not accuracy."
)
COLUMNS = {
    "Detection": "moda modp precision recall detection_fp detection_fn angle_error",
    "Tracking": (
        "mota idf1 hota deta assa loca motp motal idp idr far gt mt pt ml fp fn id_switches fm"
    ),
}
HEADINGS = {
    "precision": "Precision",
    "recall": "Recall",
    "id_switches": "IDSW",
    "angle_error": "AE",
    "deta": "DetA",
    "assa": "AssA",
    "loca": "LocA",
    "labels": "Labels",
}


def get_column_heading(key: str) -> str:
    return HEADINGS.get(key, key.removeprefix("detection_").upper())


def format_scores(scores: dict[str, Any]) -> str:
    rows = list(scores["sequences"].items())
    if len(rows) > 1:
        rows.append(("overall", scores["overall"]))
    rows += [(f"class {name}", metrics) for name, metrics in scores.get("classes", {}).items()]
    if "refined" in scores:
        rows.append(("refined", scores["refined"]["overall"]))
    tables = [MODEL_LABELLED_MESSAGE] if scores.get(MODEL_LABELLED_COLUMN) else []
    for title, columns in COLUMNS.items():
        keys = [
            x for x in columns.split() if x != "angle_error" or scores["overall"][x] is not None
        ]
        if title == "Detection" or scores["overall"]["gt"] is not None:
            tables.append(_format_table(title, keys, rows))
    if rows := list(scores.get("by_view_count", {}).items()):
        tables.append(_format_table("Views", list(rows[0][1]), rows))
    if row_count := scores["overall"].get("unlisted_rows"):
        tables.append(
            f"{row_count} predicted rows are in frames that the labels do not list, and are not "
            "scored."
        )
    return "\n\n".join(tables)


def _format_table(title: str, keys: list[str], rows: list[tuple[str, dict[str, Any]]]) -> str:
    return tabulate(
        [[name, *(metrics.get(key) for key in keys)] for name, metrics in rows],
        [title, *map(get_column_heading, keys)],
        floatfmt=["", *(".2f" if key == "far" else ".1f" for key in keys)],
        missingval="-",
        disable_numparse=[0],
    )
