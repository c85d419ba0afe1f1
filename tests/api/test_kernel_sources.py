"""Where a kernel's source and outside values come from, and what happens when they change."""

import __future__

import importlib.util
import linecache
import subprocess
import sys
import types

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

HEAD = "import spvkit as sk\nfrom spvkit import lang as sl\n"
FILL = "@sk.kernel\ndef fill(out):\n    out[0] = 7\n"
FACTORY = "def make():\n    @sk.kernel\n    def fill(out):\n        out[0] = 7\n    return fill\n"


def result(kernel, *arguments):
    out = sk.zeros(1, dtype=sk.int32)
    # The second launch takes the short way.
    kernel(out, *arguments, groups=1)
    kernel(out, *arguments, groups=1)
    return int(np.asarray(out)[0])


def imported(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + (HEAD + FILL).encode(),
        (HEAD + FILL).replace("\n", "\r\n"),
        HEAD + FACTORY.replace("    ", "\t") + "fill = make()",
        HEAD + "@sk.kernel\ndef fill(résultat):\n    größe = 7  # ☃\n    résultat[0] = größe",
        b"# coding: latin-1\n" + (HEAD + FILL.replace("out", "été")).encode("latin-1"),
        HEAD + "\f\n@sk.kernel(\n    workgroup_size=1,\n)\n# note\ndef fill(\n    out,\n): out[0] = 7\n",
        HEAD
        + 'if True:\n  @sk.kernel\n  def fill(out):\n    """a\nb\n"""\n'
        + "# note\n    x = (3 +\n2) + \\\n1\n    out[0] = x + 1\nelse:\n  pass\n",
        "from __future__ import annotations\n"
        + HEAD
        + FACTORY.replace("(out)", "(out: sl.Buffer[T])").replace("make()", "make(T)")
        + "fill = make(int)",
        HEAD + "class Ops:\n    @staticmethod\n    @sk.kernel\n    def fill(out):\n        out[0] = 7\nfill = Ops.fill",
    ],
)
def test_awkward_files(tmp_path, text):
    fill = imported(tmp_path / "módulo.py", text).fill
    assert result(fill) == 7
    fill.compile(np.zeros(1, np.int32), target="vulkan1.1").validate()


def test_the_imported_code_runs_after_an_edit(tmp_path):
    path = tmp_path / "edited.py"
    module = imported(path, HEAD + FILL + FACTORY)
    path.write_text("\n\n" + (HEAD + FILL + FACTORY).replace("7", "1234"))
    assert result(module.fill) == result(module.make()) == 7
    again = imported(path, path.read_text())
    assert result(again.fill) == result(again.make()) == 1234
    path.unlink()
    assert result(module.make()) == 7


@pytest.mark.parametrize("edit", [lambda text: text.replace("7", "1234"), lambda text: "\n\n" + text, lambda text: "("])
def test_source_that_was_never_seen_unchanged_is_refused(tmp_path, edit):
    path = tmp_path / "edited.py"
    module = imported(path, HEAD + FACTORY)
    path.write_text(edit(HEAD + FACTORY))
    with pytest.raises(sk.CompileError, match="the file changed after fill was imported"):
        result(module.make())


def test_absent_source():
    namespace = {}
    exec(HEAD + FILL, namespace)
    with pytest.raises(sk.CompileError, match=r"put the function in a \.py file or a notebook cell"):
        result(namespace["fill"])


def test_notebook_cells(unavailable):
    if not importlib.util.find_spec("IPython"):
        unavailable("IPython is not installed")
    launch = "out = np.zeros(1, np.int32); fill(out, groups=1); print(out[0])"
    cells = [
        HEAD + "import numpy as np\n@sl.func\ndef value():\n    return 1",
        "%colors nocolor\n@sk.kernel\ndef fill(out):\n    out[0] = value()\n" + launch,
        "@sl.func\ndef value():\n    return 2",
        launch,
        "@sk.kernel\ndef fill(out):\n    out[0] = missing",
        "try:\n    fill(out, groups=1)\nexcept sk.Error as error:\n    print(str(error).splitlines()[1].strip())",
    ]
    driver = (
        "from IPython.core.interactiveshell import InteractiveShell as Shell\n"
        "from traitlets.config import Config\n"
        "shell = Shell.instance(config=Config({'HistoryManager': {'enabled': False}}))\n"
        f"for cell in {cells!r}: shell.run_cell(cell, store_history=True).raise_error()"
    )
    done = subprocess.run([sys.executable, "-c", driver], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["1", "2", "out[0] = missing"]


OFFSET = 1
TABLE = {"rows": ([10, 20],)}
SETTINGS = types.SimpleNamespace(weights=np.int32([100, 200]))


def plain():
    return OFFSET * 1000


@sl.func
def helper():
    return OFFSET + TABLE["rows"][0][0] + SETTINGS.weights[0]


@sl.func
def other_helper():
    return plain()


def test_changed_outside_values_are_noticed(monkeypatch):
    factor = 1

    @sk.kernel
    def fill(out):
        out[0] = helper() * factor

    assert result(fill) == 111
    factor = 2
    assert result(fill) == 222
    monkeypatch.setitem(globals(), "OFFSET", 2)
    assert result(fill) == 224
    monkeypatch.setitem(TABLE, "rows", ([30],))
    assert result(fill) == 264
    TABLE["rows"][0][0] = 40
    assert result(fill) == 284
    monkeypatch.setattr(SETTINGS, "weights", np.int32([300]))
    assert result(fill) == 684
    SETTINGS.weights[0] = 400
    assert result(fill) == 884
    monkeypatch.setitem(globals(), "helper", other_helper)
    assert result(fill) == 4000
    monkeypatch.setitem(globals(), "OFFSET", 3)
    assert result(fill) == 6000


def test_const_values_that_python_finds_equal_stay_apart():
    @sk.kernel
    def fill(out, value: sl.Const):
        out[0] = len(repr(value))

    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), "text", None, sk.float32]
    assert [result(fill, value) for value in values] == [len(repr(value)) for value in values]
    with pytest.raises(TypeError, match="must be hashable"):
        result(fill, [1])


def test_plain_functions_and_lambdas_as_parameters():
    @sk.kernel
    def fill(out, function):
        out[0] = function(sl.num_groups(0) + 2)

    def cube(x):
        return x**3

    functions = [cube, lambda x: x + 1, lambda x: (lambda y: y * x)(5), (lambda a: lambda x: a - x)(10), lambda x: 9]
    functions += [lambda x, n=n: x * n for n in (1, 2)]
    assert [result(fill, function) for function in functions] == [function(3) for function in functions]


def test_a_lambda_in_a_loop_is_compiled_once(monkeypatch):
    @sk.kernel
    def fill(out, function):
        out[0] = function(sl.num_groups(0))

    for _ in range(2):
        assert result(fill, lambda x: x + 1) == 2
        monkeypatch.setattr("spvkit.runtime.launch.compile_cached", None)


def test_a_cell_that_is_run_again_under_the_same_name(monkeypatch):
    for number in "78":
        text, namespace = HEAD + FILL.replace("7", number), {}
        monkeypatch.setitem(linecache.cache, "/cells/1.py", (len(text), None, text.splitlines(True), "/cells/1.py"))
        exec(compile(text, "/cells/1.py", "exec", flags=__future__.annotations.compiler_flag), namespace)
        assert result(namespace["fill"]) == int(number)
