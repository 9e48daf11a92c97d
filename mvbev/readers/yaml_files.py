"""Users' YAML and JSON files, parsed within size limits."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from mvbev.errors import InputError
from mvbev.files import read_text

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 100_000, 20


def read_small_text(path: Path) -> str:
    """Repairs what pasting adds: code fences, and tabs or no-break spaces in the syntax."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 MB for this file type. Check the path.")
    return re.sub(
        r"(?m)(?:^|(?<=[-:,]))[ \t\xa0]+",
        lambda match: match[0].replace("\xa0", " ").replace("\t", "  "),
        re.sub(r"(?m)^```.*", "", read_text(path)),
    )


def normalize_keyword(text: str) -> str:
    """Drops case, separators and full-width forms."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower())


def parse_yaml(text: str, path: Path, *, is_stream: bool = False) -> Any:
    """Returns lists and dicts whose leaves are strings, so that a name may be `no` or `01`.

    With `is_stream`, parses only the first of several documents.
    """
    value_count = 0  # aliases can expand a small file exponentially

    def convert_node(node: yaml.Node, depth: int) -> Any:
        nonlocal value_count
        value_count += 1 + len(node.value) // 100  # long text counts as several values
        if value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.SequenceNode):
            return [convert_node(item, depth + 1) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return node.value
        mapping: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key.value, str) or key.value in mapping:
                raise InputError(
                    f"{path}, line {key.start_mark.line + 1}: this key is used twice, or is not "
                    "text. Rename or remove it."
                )
            value_count += len(key.value) // 100
            mapping[key.value] = convert_node(item, depth + 1)
        return mapping.pop("<<") | mapping if isinstance(mapping.get("<<"), dict) else mapping

    try:
        root = (
            next(yaml.compose_all(text, yaml.BaseLoader), None)
            if is_stream
            else yaml.compose(text, yaml.BaseLoader)
        )
        return convert_node(root, 0) if root else {}
    except RecursionError:
        raise InputError(
            f"{path} is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels, with its "
            "aliases expanded. Remove nested aliases."
        ) from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: "
            f"{getattr(error, 'problem', None) or 'it has a control character'}. Indent with "
            "spaces, and put a path with \\, : or # in single quotes."
        ) from None
