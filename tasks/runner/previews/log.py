"""The end of a dev server's output."""

import re
from pathlib import Path

from django.conf import settings

from kandev.core.masking import strip_leading_fragment, strip_trailing_fragment
from kandev.core.text import sanitize_output
from tasks.worktree_spec import WorktreeSpec

MAX_LOG_BYTES = 64_000
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|c)")


class PreviewLog:
    def __init__(self) -> None:
        self._tail = b""
        self._path_labels = {str(settings.DATA_DIR): "<data>"}

    def register_paths(self, copy: WorktreeSpec) -> None:
        """Members see the log, but no path of the host."""
        repositories = {str(checkout.repository): "<repository>" for checkout in copy.checkouts}
        self._path_labels = {str(Path(copy.path)): ".", **self._path_labels, **repositories}

    def append_output(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-MAX_LOG_BYTES:]

    def mask_text(self, text: str) -> str:
        text = sanitize_output(_ESCAPE_SEQUENCE.sub("", text))
        for path, label in self._path_labels.items():
            text = text.replace(path, label)
        return text

    def format_text(self) -> str:
        """A secret may be cut at either end: by the limit, or because the rest has not been written yet."""
        text = strip_trailing_fragment(self.mask_text(self._tail.decode(errors="replace")))
        return (strip_leading_fragment(text) if len(self._tail) == MAX_LOG_BYTES else text)[-MAX_LOG_BYTES:]
