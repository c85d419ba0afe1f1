from typing import NamedTuple

import pytest

from spvkit.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `spvkit` in an empty folder, where `files` are written first."""

    def run(*arguments, files=None):
        monkeypatch.chdir(tmp_path)
        for name, data in (files or {}).items():
            (tmp_path / name).write_bytes(data)
        return Outcome(main(arguments), *capsys.readouterr())

    return run
