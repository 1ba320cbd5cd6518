"""Finding commented lines in a later version of their text."""

import pytest

from tasks.excerpts import create_excerpt, find_excerpt, find_excerpt_in_other_file, split_lines


@pytest.mark.parametrize(
    ("old_text", "line", "line_end", "new_text", "expected_line"),
    [
        pytest.param("a b c", 2, 3, "x y a b c", 4, id="lines are inserted above"),
        pytest.param("a b c", 2, 2, "x b y", 2, id="only the context changes"),
        pytest.param("a b c", 2, 2, "a B c", None, id="the line changes"),
        pytest.param("a b c", 1, 2, "a x b c", None, id="a line is inserted into the range"),
        pytest.param("a b c", 2, 2, "b x a b c", 4, id="a copy is added"),
        pytest.param("f } g }", 4, 4, "g } f }", 2, id="identical lines swap with their context"),
        pytest.param("f a } g b }", 3, 3, "f a ] g b }", None, id="the line changes and its duplicate stays"),
        pytest.param("x x x x x x x x x", 5, 5, "a x x x x x x x x x", 6, id="duplicates have the same context"),
        pytest.param("a b c", 2, 2, "", None, id="the text is empty"),
    ],
)
def test_an_excerpt_is_found_unless_its_lines_have_changed(old_text, line, line_end, new_text, expected_line):
    assert find_excerpt(new_text.split(), create_excerpt(old_text.split(), line, line_end), line) == expected_line


def test_another_file_must_have_some_of_the_context():
    excerpt = create_excerpt(["a", "b", "c"], 2, 2)
    assert find_excerpt_in_other_file(["x", "a", "b"], excerpt, 2) == 3
    assert find_excerpt_in_other_file(["x", "b", "y"], excerpt, 2) is None


def test_lines_are_numbered_as_in_git():
    assert split_lines("a\r\nb\x0cc\n\n") == ["a", "b\x0cc", ""]
