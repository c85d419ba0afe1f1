import pytest

from spvkit.api.jit.jit import Jit


@pytest.fixture
def traces(monkeypatch):
    """Grows with each trace of a user's jitted function. A count inside the function would be state, and replayed."""
    found, capture = [], Jit._capture

    def counted(self, *arguments):
        found.extend([self] * self._watches)
        return capture(self, *arguments)

    monkeypatch.setattr(Jit, "_capture", counted)
    return found
