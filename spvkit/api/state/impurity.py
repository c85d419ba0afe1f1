"""What gives another value each time, in a way that no guard can see."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from weakref import ProxyTypes

import numpy as np

from spvkit.api.calls.objects import is_a, is_fixed, is_transparent, package_of

RANDOM = "it draws a random number on the host, which every later call would repeat; use sk.random"
_CLOCK = "it reads a clock, and every later call would see the same time; pass the time as an argument"
_FILE = "it uses a file, which later calls would not do; do that outside"
_ITERATOR = "it advances an iterator from outside, which later calls would not do; pass the item as an argument"
_QUEUE = "it uses a SimpleQueue, which later calls would not do; use a list or a deque"
_HASH = "it uses a hash object from outside, which later calls would not update; make one inside"
_VARIABLE = "it sets a context variable, which later calls would not do; set it outside"

REPEATABLE = (os.getpid, os.getppid, os.getcwd, threading.get_ident, threading.get_native_id)
"""A guard can call these again."""

_OF_FILES = "access listdir mkdir open read remove rename replace scandir stat system unlink write"
_MODULES = {"sqlite3": _FILE, "_socket": _FILE, "socket": _FILE, "_hashlib": _HASH, "_blake2": _HASH}
"""Their objects have state that is out of sight."""
_FUNCTIONS = {
    **dict.fromkeys(("os.urandom", "os.getrandom", "_uuid.generate_time_safe"), RANDOM),
    **dict.fromkeys(("os.times", "os.getloadavg", "resource.getrusage"), _CLOCK),
    **dict.fromkeys((f"os.{name}" for name in _OF_FILES.split()), _FILE),
    **dict.fromkeys((f"numpy.random.{name}" for name in ("seed", "ranf", "sample")), RANDOM),
    **dict.fromkeys(("None.datetime.now", "None.datetime.utcnow", "None.datetime.today", "None.date.today"), _CLOCK),
    **dict.fromkeys(("io.open", "_io.open", "_sqlite3.connect", "builtins.input"), _FILE),
    **dict.fromkeys((f"numpy.{name}" for name in ("load", "loadtxt", "genfromtxt", "fromfile", "save")), _FILE),
    "None.ContextVar.set": _VARIABLE,
}


def is_random_source(value: Any) -> bool:
    names = (f"{base.__module__}.{base.__name__}" for base in type(value).__mro__)
    return any(name in ("_random.Random", "torch._C.Generator") or name.startswith("numpy.random.") for name in names)


def of_object(value: Any) -> str | None:
    """What is wrong with handing this object from outside to code that is not followed."""
    if type(value) in ProxyTypes:
        return None
    if is_a(value, Iterator) and not (is_transparent(type(value)) or is_standard_stream(value)):
        return _FILE if hasattr(type(value), "fileno") else _ITERATOR
    return _QUEUE if type(value).__name__ == "SimpleQueue" else _MODULES.get(type(value).__module__)


def of_function(function: Any) -> str | None:
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "")
    if module == "time" and name not in ("sleep", "mktime", "strptime"):
        return _CLOCK
    return _FUNCTIONS.get(f"{'os' if module == os.name else module}.{name}")


def of_call(function: Any, arguments: list[Any]) -> str | None:
    """NumPy reads the clock where it makes a date of one of two words."""
    has_word = any(type(each) is str and each.lower() in ("now", "today") for each in arguments)
    return _CLOCK if has_word and any(function is each for each in (np.datetime64, np.array, np.asarray)) else None


def torch_draws() -> Callable[[], bool]:
    """Gives what tells whether PyTorch has used its generator since. Too many of its functions do to list them."""
    state = sys.modules["torch"].default_generator.get_state
    before = state()
    return lambda: not before.equal(state())


def takes_entropy(frame: FrameType) -> bool:
    """Whether this starts a call that seeds Python's or NumPy's generator from the system, and not spvkit's own."""
    name, caller = frame.f_code.co_qualname, frame.f_back
    while caller and is_fixed(module := caller.f_globals.get("__name__")):
        if package_of(module) == "spvkit":
            return False
        caller = caller.f_back
    return name.startswith("SystemRandom.") or (name == "Random.seed" and frame.f_locals.get("a") is None)


def is_standard_stream(value: Any) -> bool:
    return value is sys.stdout or value is sys.stderr
