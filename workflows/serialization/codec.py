"""Encode and decode YAML and JSON, with limits on size and depth."""

import json
import re
from typing import Any

import yaml

from kandev.core.errors import ApplicationError, TooLarge, ValidationFailed
from kandev.core.types import MAX_VALUES, limit_json_values
from workflows.step_fields import STEP_FIELDS

MAX_BYTES = 2**20
MAX_DEPTH = 40
MAX_EXPANDED_CHARACTERS = 8 * MAX_BYTES

_TAG = "tag:yaml.org,2002:"
# YAML 1.2 scalars, which editors use. PyYAML implements 1.1, where `no` is false, `010` is 8 and `1:30` is 90.
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]{1,30}",
    "float": r"[-+]?(?:\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
_TEXT_KEYS = {
    *(name for name, field in STEP_FIELDS.items() if field.output_type is str),
    *("name", "description", "prompt", "subtask_workflow"),  # Of a workflow.
    *("agent_name", "model", "mode"),  # Of a profile.
    "username",  # Of a participant.
}
_SECTION_KEYS = {"workflows", "steps", "participants", "agent_profile", "<<"}

_PASTE_ARTIFACT_HINTS = {
    rb"^```": "is a Markdown fence: remove it",
    rb"^ *(?:- )?(?:\w+:)?\xc2\xa0": "has a no-break space: replace it with a space",
    rb"^//": "is not a comment: use # for comments",
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    # Outside double quotes, a YAML parser normalizes these three characters to LF.
    style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
    return dumper.represent_scalar(_TAG + "str", text, style)


for _kind, _pattern in _SCALAR_PATTERNS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(_TAG + "int", lambda loader, node: int(node.value))
_Dumper.add_representer(str, _represent_text)


def encode_document(document: dict[str, Any], format: str) -> str:
    if format == "json":
        return json.dumps(document, ensure_ascii=False, indent=2) + "\n"
    if format != "yaml":
        raise ValidationFailed(f"format: {format!r} is not supported. Use yaml or json.", "format")
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=MAX_BYTES)


def decode_document(content: bytes | str) -> object:
    if isinstance(content, str):
        content = content[: MAX_BYTES + 1].encode(errors="surrogatepass")
    if len(content) > MAX_BYTES:
        raise ValidationFailed("The file is larger than 1 MiB. Split it into one file for each workflow.")
    try:
        return json.loads(limit_json_values(content), object_pairs_hook=_build_unique_dict)
    except ValueError, RecursionError, TooLarge:
        pass  # Fall back to YAML, which also parses JSON and reports the line of an error.
    try:
        return _load_yaml(content)
    except yaml.MarkedYAMLError as error:
        context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise _build_syntax_error(error.problem_mark, f"{error.problem}{context}{_get_paste_hint(content)}") from None
    except yaml.reader.ReaderError as error:
        line_number = content.count(b"\n", 0, error.position) + 1
        raise ValidationFailed(f"Line {line_number}: {error.reason}. Save the file as plain UTF-8 text.") from None


def _get_paste_hint(content: bytes) -> str:
    """Detect artifacts of pasting from a chat or a web page, for which the parser reports a misleading error."""
    for pattern, hint in _PASTE_ARTIFACT_HINTS.items():
        if match := re.search(pattern, content, re.MULTILINE):
            line_number = content.count(b"\n", 0, match.start()) + 1
            return f". Line {line_number} {hint}"
    return ""


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError("A key is repeated.")
    return values


def _load_yaml(content: bytes) -> object:
    _check_limits(content)
    roots = [root for root in yaml.compose_all(content, _Loader) if root.tag != _TAG + "null"]
    if len(roots) > 1:
        raise _build_syntax_error(
            roots[1].start_mark, "a second document begins. List every workflow under one `workflows` key"
        )
    if not roots:
        return None
    _check_keys(roots[0])
    _retag_text_fields(roots[0])
    return _Loader("").construct_document(roots[0])


def _check_limits(content: bytes) -> None:
    """Check the depth, and the size with aliases expanded, on the event stream before any node is constructed."""
    value_count = character_count = 0
    # For each anchor: (value count, character count, height).
    anchors: dict[str | None, tuple[int, int, int]] = {}
    open_collections: list[tuple[str | None, int, int]] = []
    max_depths = [0]  # For each open collection: the deepest level reached inside it.
    for event in yaml.parse(content, _Loader):
        if getattr(event, "tag", None) not in (None, _TAG + "str"):
            raise _build_syntax_error(event.start_mark, "a tag (`!`) is not supported. Put the text in quotes")
        if isinstance(event, yaml.ScalarEvent):
            value_count, character_count = value_count + 1, character_count + len(event.value)
            anchors[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _build_syntax_error(
                    event.start_mark,
                    f"no anchor &{event.anchor} is complete before this alias. If it is text, quote it",
                )
            alias_value_count, alias_character_count, height = anchors[event.anchor]
            value_count, character_count = value_count + alias_value_count, character_count + alias_character_count
            max_depths[-1] = max(max_depths[-1], len(open_collections) + height)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count, character_count))
            max_depths.append(len(open_collections))
            value_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start_value_count, start_character_count), level = open_collections.pop(), max_depths.pop()
            anchors[anchor] = (
                value_count - start_value_count,
                character_count - start_character_count,
                level - len(open_collections),
            )
            max_depths[-1] = max(max_depths[-1], level)
        if max_depths[-1] > MAX_DEPTH:
            raise _build_syntax_error(event.start_mark, f"the file nests deeper than {MAX_DEPTH} levels")
        if value_count > MAX_VALUES or character_count > MAX_EXPANDED_CHARACTERS:
            raise _build_syntax_error(
                event.start_mark, f"with its aliases expanded, the file exceeds {MAX_VALUES:,} values or 8 MiB"
            )


def _check_keys(node: yaml.Node) -> None:
    """Reject duplicate keys, of which PyYAML would silently keep the last, and tag every key as a string."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen_keys = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _build_syntax_error(
                    key.start_mark, "a key must be text. Put a value that begins with `{` in quotes"
                )
            if key.tag != _TAG + "merge":
                if key.value in seen_keys:
                    raise _build_syntax_error(key.start_mark, f"the key {key.value[:80]!r} is repeated. Keep one")
                seen_keys.add(key.value)
                key.tag = _TAG + "str"
            _check_keys(value)


def _retag_text_fields(node: yaml.Node, *, all_keys: bool = False) -> None:
    """In string fields, retag scalars such as `5.10` and `true` as strings, so that their source text is kept."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _retag_text_fields(item)
    elif isinstance(node, yaml.MappingNode):
        for index, (key, value) in enumerate(node.value):
            if key.value in _SECTION_KEYS or key.value == "config_options":
                _retag_text_fields(value, all_keys=key.value == "config_options")
            elif (all_keys or key.value in _TEXT_KEYS) and value.tag.endswith(("bool", "int", "float")):
                node.value[index] = (key, yaml.ScalarNode(_TAG + "str", value.value))


def _build_syntax_error(mark: Any, detail: str) -> ApplicationError:
    return ValidationFailed(f"Line {mark.line + 1}, column {mark.column + 1}: {detail}.")
