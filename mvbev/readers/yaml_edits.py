"""Edits a user's YAML text in place, so that its comments, order and layout are kept."""

import bisect
import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from mvbev.errors import InputError
from mvbev.readers.yaml_files import parse_yaml

MAX_PASSES = 6  # expanding aliases, and removing a merged key, each take a pass
MAX_INLINE_LENGTH = 80  # of a list of rows that is written on one line

Edit = tuple[int, int, str]  # replaces text[start:end]


def update_yaml(text: str, values: dict[str, Any], path: Path = Path("the scene")) -> str:
    """Returns `text`, changed only where it differs from `values`: the whole new document.

    `values` is like the result of `parse_yaml`, and may also hold numbers, tuples and arrays.
    """
    values, text = _convert_to_builtins(values), text.removesuffix("\n") + "\n"
    for _ in range(MAX_PASSES):
        if _are_equal(old_values := parse_yaml(text, path), values):
            return text
        if not old_values:
            text = re.sub(r"(?m)^\{\s*\}", "", text).lstrip("\n") + _format_block(values, 0)
            continue
        loader = _Loader(text)
        edits = list(_Editor(text).edit_node(loader.get_single_node(), old_values, values))
        edits = list(_expand_aliases(loader.aliases, edits)) or edits
        # Backwards, so that indices stay valid. Insertions at one index keep their order.
        for start, end, replacement in sorted(edits, key=lambda edit: edit[:2])[::-1]:
            text = text[:start] + replacement + text[end:]
    raise InputError(f"{path} cannot be updated. Replace its aliases by their values.")


class _Alias(yaml.ScalarNode):
    """Unlike the node of its `anchor`, it has the alias's own position."""

    anchor: Any


class _Loader(yaml.BaseLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.aliases: list[_Alias] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            self.aliases.append(alias := _Alias("", "", event.start_mark, event.end_mark))
            alias.anchor = node
            return alias
        return node


def _expand_aliases(aliases: list[_Alias], edits: list[Edit]) -> Iterator[Edit]:
    """Writes out the aliases whose anchors `edits` would change or delete."""

    def convert_node(node: Any) -> Any:
        node = node.anchor if isinstance(node, _Alias) else node
        if isinstance(node, yaml.MappingNode):
            return {key.value: convert_node(item) for key, item in node.value}
        return node.value if isinstance(node, yaml.ScalarNode) else [*map(convert_node, node.value)]

    for alias in aliases:
        anchor_start, anchor_end = alias.anchor.start_mark.index, alias.anchor.end_mark.index
        if any(start <= anchor_end and anchor_start < end for start, end, _ in edits):
            yield alias.start_mark.index, alias.end_mark.index, _format_inline(convert_node(alias))


class _Editor:
    def __init__(self, text: str) -> None:
        self._text, tokens = text, list(yaml.scan(text, _Loader))
        self._scalars = [x for x in tokens if isinstance(x, yaml.ScalarToken)]
        self._dashes = [x.start_mark.index for x in tokens if isinstance(x, yaml.BlockEntryToken)]

    def edit_node(self, node: Any, old: Any, new: Any) -> Iterator[Edit]:
        if _are_equal(old, new):
            return
        is_collection = isinstance(node, yaml.CollectionNode) and type(old) is type(new) and new
        if is_collection and not node.flow_style:
            edit = self._edit_mapping if isinstance(new, dict) else self._edit_sequence
            yield from edit(node, old, new)
        elif is_collection and isinstance(new, list) and len(old) == len(new):
            for arguments in zip(node.value, old, new, strict=True):
                yield from self.edit_node(*arguments)
        elif is_collection and isinstance(new, dict) and _get_keys(node) == list(new):
            for key, item in node.value:
                yield from self.edit_node(item, old[key.value], new[key.value])
        else:
            start, end = node.start_mark.index, _find_end(node)
            padding = "" if self._text[start - 1] in " \n[,{" or not start else " "
            if isinstance(node, yaml.SequenceNode) and not node.flow_style:
                padding += "  "  # a block sequence may have its parent's indentation
            yield start, end, padding + _format_inline(new)
            if comments := self._extract_comments(start, end):
                yield self._find_line_end(end), self._find_line_end(end), comments

    def _edit_mapping(self, node: Any, old: dict, new: dict) -> Iterator[Edit]:
        keys, indent = _get_keys(node), node.value[0][0].start_mark.column
        merged = {name: value for name, value in old.items() if name not in keys}
        keeps_merge = merged.keys() <= new.keys()
        added = [name for name in new if name not in keys]
        added = [x for x in added if not (keeps_merge and _are_equal(merged.get(x), new[x]))]
        for key, item in node.value:
            if (name := key.value) == "<<" and name not in old:
                if not keeps_merge:
                    yield self._delete_entry(key.start_mark.index, _find_end(item))
                continue
            if name not in new:
                renamed = [x for x in added if _are_equal(old[name], new[x])]
                if not renamed:
                    yield self._delete_entry(key.start_mark.index, _find_end(item))
                    continue
                added.remove(name := renamed[0])
                yield key.start_mark.index, key.end_mark.index, _format_inline(name)
            if not old[key.value] and _needs_block(new[name]):
                end = self._find_line_end(_find_end(item))
                yield key.end_mark.index, _find_end(item), ":"
                yield end, end, _format_block(new[name], indent + 2)
            else:
                yield from self.edit_node(item, old[key.value], new[name])
        end = self._find_line_end(_find_end(node))
        yield end, end, _format_block({name: new[name] for name in added}, indent)

    def _edit_sequence(self, node: Any, old: list, new: list) -> Iterator[Edit]:
        items = node.value
        dashes = [
            self._dashes[bisect.bisect_left(self._dashes, x.start_mark.index) - 1] for x in items
        ]
        indent = dashes[0] - self._text.rfind("\n", 0, dashes[0]) - 1
        old_keys, new_keys = ([repr(_normalize(x)) for x in rows] for rows in (old, new))
        matcher = difflib.SequenceMatcher(None, old_keys, new_keys, autojunk=False)
        for _, start, stop, new_start, new_stop in matcher.get_opcodes():
            count = min(stop - start, new_stop - new_start)
            for shift in range(count):
                index = start + shift
                yield from self.edit_node(items[index], old[index], new[new_start + shift])
            for index in range(start + count, stop):
                yield self._delete_entry(dashes[index], _find_end(items[index]))
            lines = _format_block(new[new_start + count : new_stop], indent)
            if stop:
                end = self._find_line_end(_find_end(items[stop - 1]))
                yield end, end, lines
            else:
                yield dashes[0], dashes[0], lines[indent:] + " " * indent

    def _delete_entry(self, start: int, end: int) -> Edit:
        """Deletes its lines. Comments that have a line to themselves stay."""
        line_start = self._text.rfind("\n", 0, start) + 1
        if self._text[line_start:start].strip():  # it follows a sequence's dash
            return start, end, ""
        comments = re.findall(r"(?m)^ *#.*\n", self._text[line_start:end])
        return line_start, self._find_line_end(end), "".join(comments)

    def _extract_comments(self, start: int, end: int) -> str:
        """Returns the comments in a range, one to a line."""
        characters = list(self._text[start:end])
        for token in self._scalars:
            for index in range(max(token.start_mark.index, start), min(token.end_mark.index, end)):
                characters[index - start] = " "
        return "".join(f"{x}\n" for x in re.findall("#.*", "".join(characters)))

    def _find_line_end(self, index: int) -> int:
        return self._text.index("\n", index - 1) + 1


def _get_keys(node: Any) -> list[str]:
    return [key.value for key, _ in node.value]


def _find_end(node: Any) -> int:
    """A block's own end mark is after the line breaks and comments that follow it."""
    if isinstance(node, yaml.ScalarNode) and node.style in ("|", ">"):
        return len(node.end_mark.buffer[: node.end_mark.index].rstrip())
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return node.end_mark.index
    return _find_end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])


def _convert_to_builtins(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_builtins(item) for item in value]
    return value if isinstance(value, int | float) else str(value)


def _normalize(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalize(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_normalize(item) for item in value]
    try:
        return repr(float(value) + 0)
    except (TypeError, ValueError):
        return value


def _are_equal(old: Any, new: Any) -> bool:
    """Text equals a number that it spells. Two texts must match exactly: `01` is not `1`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_are_equal(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_are_equal, old, new))
    return old == new if isinstance(new, str) else _normalize(old) == _normalize(new)


def _format_inline(value: Any) -> str:
    if isinstance(value, dict):
        entries = (f"{_format_inline(key)}: {_format_inline(x)}" for key, x in value.items())
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_inline, value))}]"
    if not isinstance(value, str):
        return repr(value + 0).removesuffix(".0")
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value):  # a number, as `parse_yaml` returns it
        return value
    style = None if value.isprintable() else '"'
    node = yaml.representer.SafeRepresenter(default_style=style).represent_data(value)
    sequence = yaml.SequenceNode("tag:yaml.org,2002:seq", [node], flow_style=True)
    return yaml.serialize(sequence, allow_unicode=True, width=10**9)[1:-2]


def _needs_block(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value)
    has_rows = isinstance(value, list) and any(isinstance(x, list | dict) for x in value)
    return has_rows and len(_format_inline(value)) > MAX_INLINE_LENGTH


def _format_block(value: dict | list, indent: int) -> str:
    lines = []
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        prefix = " " * indent + (f"{_format_inline(key)}:" if isinstance(value, dict) else "-")
        if not _needs_block(item):
            lines.append(f"{prefix} {_format_inline(item)}\n")
        elif isinstance(value, dict):
            lines.append(f"{prefix}\n{_format_block(item, indent + 2)}")
        else:
            lines.append(f"{prefix} {_format_block(item, indent + 2).lstrip(' ')}")
    return "".join(lines)
