"""Where spvkit keeps files for the user."""

from __future__ import annotations

import os
import sys
from pathlib import Path


def _user_folder(xdg_variable: str, xdg_default: str, macos: str) -> Path:
    if chosen := os.environ.get(xdg_variable):
        return Path(chosen, "spvkit")
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home(), "spvkit", Path(xdg_default).name.lstrip("."))
    return Path.home() / (macos if sys.platform == "darwin" else xdg_default) / "spvkit"


def data_folder() -> Path:
    """Holds the drivers that `spvkit setup` unpacks."""
    return _user_folder("XDG_DATA_HOME", ".local/share", "Library/Application Support")


def cache_folder() -> Path:
    """Holds compiled modules; it can be deleted at any time."""
    chosen = os.environ.get("SPVKIT_CACHE_DIR")
    return Path(chosen) if chosen else _user_folder("XDG_CACHE_HOME", ".cache", "Library/Caches")
