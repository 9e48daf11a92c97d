import copy
import random
import re
from pathlib import Path

import numpy as np
import pytest

from mvbev.readers.yaml_edits import update_yaml
from mvbev.readers.yaml_files import parse_yaml

TEXT = """\
# header
area: {x: [0, 8.0], y: [0, 6]}   # flow
empty:
zones:
  # above a
  a: [[1, 1], [2, 1],  # inside a
      [2, 2]]
  "b #1":
  - [1, 1]
  - - 2
    - 3
note: |
  two
  lines
defaults: &defaults
  fps: &rate 25
cameras:
  - name: 01
    <<: *defaults
    points:
      - [1, 2, 3, 4]  # door
      # between
      - [5, 6, 7, 8]  # wall
  # above the second
  -
    name: 入口
    fps: *rate
# footer"""
VALUES = parse_yaml(TEXT, Path())


def test_only_the_changed_values_are_rewritten():
    values = copy.deepcopy(VALUES)
    values["area"]["x"] = np.array([-1, 8])
    values["zones"] = {"till": values["zones"]["a"], "b #1": values["zones"]["b #1"]}
    values["cameras"][0]["points"] = [[5, 6, 7, 8], [9, 9, 9.5, 9]]
    values["cameras"][1]["height"] = 2.5
    assert update_yaml(TEXT, values) == (
        TEXT.replace("[0, 8.0]", "[-1, 8.0]")
        .replace("  a: [[", "  till: [[")
        .replace("      - [1, 2, 3, 4]  # door\n", "")
        .replace("# wall\n", "# wall\n      - [9, 9, 9.5, 9]\n")
        .replace("*rate\n", "*rate\n    height: 2.5\n")
        + "\n"
    )


def list_collections(value):
    children = value.values() if isinstance(value, dict) else value
    return [value, *(x for c in children if not isinstance(c, str) for x in list_collections(c))]


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_give_the_new_values_and_keep_whole_line_comments(seed):
    rng = random.Random(seed)
    rows = [[str(n), "1.5", "2", "3"] for n in range(9)]
    replacements = ["7", "a: b", "", "x\ny", "- ", [], ["1"], rows, {"k": "v"}, [{"k": rows}]]
    for _ in range(25):
        values = copy.deepcopy(VALUES)
        for _ in range(rng.randint(1, 4)):
            parent, new = rng.choice(list_collections(values)), rng.choice(replacements)
            keys = list(parent) if isinstance(parent, dict) else range(len(parent))
            action = rng.choice(["add", "replace", "delete"]) if keys else "add"
            if action == "delete":
                del parent[rng.choice(keys)]
            elif action == "replace":
                parent[rng.choice(keys)] = copy.deepcopy(new)
            elif isinstance(parent, dict):
                parent[rng.choice(["new", "no", "a, b"])] = copy.deepcopy(new)
            else:
                parent.insert(rng.randint(0, len(parent)), copy.deepcopy(new))
        text = update_yaml(TEXT, values)
        assert parse_yaml(text, Path()) == values
        assert all(comment in text for comment in re.findall(r"(?m)^ *(#.*)", TEXT))
