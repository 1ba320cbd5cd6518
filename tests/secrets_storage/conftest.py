import pytest

from kandev.core import masking


@pytest.fixture(autouse=True)
def reset_masking(monkeypatch):
    monkeypatch.setattr(masking, "_replacements", {})
