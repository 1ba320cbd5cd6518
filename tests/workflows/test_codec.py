"""Decoding of YAML and JSON: encodings, syntax errors and limits."""

import json

import pytest

from kandev.core.errors import ApplicationError
from workflows.serialization import MAX_BYTES, codec

TEXT = "version: 1\nworkflows:\n  - name: Обзор 日本 🚀\n    prompt: |\n      One\n      Two\n"
VALUE = {"version": 1, "workflows": [{"name": "Обзор 日本 🚀", "prompt": "One\nTwo\n"}]}


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "\ufeff" + TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        f"# Mine\n---\n{TEXT}# The end\n---\n",
        json.dumps(VALUE, indent="\t"),
        json.dumps(VALUE, ensure_ascii=False).encode("utf-8-sig"),
    ],
)
def test_encoding_and_line_endings_do_not_change_the_decoded_value(content):
    assert codec.decode_document(content) == VALUE


def test_anchors_and_merge_keys_are_resolved():
    steps = codec.decode_document("steps:\n- &base {name: A, wip_limit: &n 2}\n- {<<: *base, name: B, max_visits: *n}")[
        "steps"
    ]
    assert steps[1] == {"name": "B", "wip_limit": 2, "max_visits": 2}


def test_scalars_in_string_fields_keep_their_source_text():
    content = "steps: [{name: No, color: 000, prompt: 2027-01-02, position: 010, agent_profile: {model: 5.10}}]"
    [step] = codec.decode_document(content)["steps"]
    assert list(step.values()) == ["No", "000", "2027-01-02", 10, {"model": "5.10"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: c: d\n", "Line 2"),
        ("a:\xa01\nb: 2\n", "Line 1 has a no-break space"),
        ("```yaml\na: 1\n```\n", "Line 1 is a Markdown fence"),
        ("a:\n\tb: 1\n", "Line 2"),
        ("a: 1\nb: 2\na: 3\n", "Line 3.*'a' is repeated"),
        ('{"a": 1,\n"a": 2}', "Line 2.*'a' is repeated"),
        ('{"a": 1\n"b": 2}', "Line 2"),
        ("a: 1\nprompt: {{task_prompt}}\n", "Line 2.*in quotes"),
        ("a: 1\n---\nb: 2\n", "Line 3.*second document"),
        ("a: 1\nb: !!python/name:os.getcwd\n", "Line 2.*tag"),
        ("a: &a [*a]\n", "Line 1.*no anchor"),
        ("a: &a 1\nb: {<<: *a}\n", "Line 1.*mapping"),
        ("a: 1\nb: é\n".encode("cp1252"), "Line 2.*UTF-8"),
    ],
)
def test_syntax_error_reports_the_line_number(content, message):
    with pytest.raises(ApplicationError, match=message):
        codec.decode_document(content)


def build_alias_expansion(levels, entry):
    return "a0: &a0 {k: v}\n" + "".join(
        f"a{level + 1}: &a{level + 1} {entry.replace('@', f'*a{level}')}\n" for level in range(levels)
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#" * (MAX_BYTES + 1), "larger than 1 MiB"),
        ("é" * MAX_BYTES, "larger than 1 MiB"),
        (build_alias_expansion(12, "[@, @, @, @, @, @, @, @, @]"), "aliases expanded"),
        (build_alias_expansion(12, "{<<: [@, @, @, @, @, @, @, @, @]}"), "aliases expanded"),
        (f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 100}]", "aliases expanded"),
        (build_alias_expansion(100, "[@]"), "nests deeper"),
        ("[" * 500_000, "nests deeper|nesting depth"),
    ],
    ids=range(7),
)
def test_file_above_a_limit_is_rejected_before_construction(content, message):
    with pytest.raises(ApplicationError, match=message):
        codec.decode_document(content)


def test_file_at_the_size_limit_is_decoded():
    assert codec.decode_document(b"a: 1\n".ljust(MAX_BYTES, b"#")) == {"a": 1}
