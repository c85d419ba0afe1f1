"""Every snippet of the README and the manual runs, page by page and in order, in a folder of the page's own.

A `python` block goes on from those before it. A `console` block's commands run in a shell. An `sh` block is for the
checkout's own tools, which install things or take minutes, so only their existence is checked.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from spirv.samples import compiled

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
NOT_RUN = ("", "text", "json", "mlir", "sh", "{toctree}")


def blocks(page):
    return re.findall(r"^```(\S*)\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def python_of(page):
    return "\n".join(code for language, code in blocks(page) if language == "python")


def files_for_the_command_line(folder):
    import onnx

    shutil.copytree(ROOT / "shaders", folder / "shaders")
    shutil.copy(ROOT / "shaders/two_entry_points.spvasm", folder / "shader.spvasm")
    (folder / "kernels.py").write_text(python_of("README.md").replace("\nprint(", "\n("))
    (folder / "model.py").write_text(python_of("programs.md").split("\nprogram =")[0])
    (folder / "functions.mlir").write_text(next(code for language, code in blocks("mlir.md") if language == "mlir"))
    for name in ("small", "wide"):
        (folder / f"{name}.spv").write_bytes(compiled("axpy.comp"))
    np.save(folder / "v.npy", np.ones(1000, np.float32))
    np.save(folder / "x.npy", np.ones((8, 64), np.float32))
    np.save(folder / "image.npy", np.ones((1, 3, 224, 224), np.float32))
    graph = (
        "main (float[n, 3, h, w] pixel_values) => (float[n, 3, 1, 1] logits) { logits = GlobalMaxPool(pixel_values) }"
    )
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {graph}'), folder / "resnet18.onnx")


def compiled_shader(folder):
    (folder / "axpy.spv").write_bytes(compiled("axpy.comp"))


def c_host(folder):
    shutil.copytree(ROOT / "examples/c_host", folder / "examples/c_host")


SCENES = {"cli.md": files_for_the_command_line, "modules.md": compiled_shader, "programs.md": c_host}
"""What a page takes its reader to have."""


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != "pytorch.md" and any(kind not in NOT_RUN for kind, _ in blocks(page))]
)
def test_a_pages_snippets_run(page, tmp_path, on_a_device):
    """Those that need PyTorch are run from tests/peers."""
    SCENES.get(page, lambda folder: None)(tmp_path)
    (tmp_path / "page.py").write_text(python_of(page), encoding="utf-8")
    shown = "".join(code for language, code in blocks(page) if language == "console")
    commands = ["python page.py", *re.findall(r"^\$ (.*)", shown, re.MULTILINE)]
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for command in commands:
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES)
def test_a_page_names_only_what_exists(page):
    text, folder = PAGES[page], ROOT if page == "README.md" else ROOT / "docs"
    assert {language for language, _ in blocks(page)} <= {"python", "console", *NOT_RUN}
    paths = re.findall(r"(?<![\w/])(?:tools|examples|shaders|tests)/[\w/.-]*\w", text)
    paths += [f"tools/bench/{name}.py" for name in re.findall(r"tools/bench/run ([a-z_]+)", text)]
    assert [path for path in paths if not (ROOT / path).exists()] == []
    prose = re.sub(r"`+[^`]*`+", "", text)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        assert (folder / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[Path(target).name or page], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in headings], anchor


def test_the_readme_lists_every_page():
    assert {*re.findall(r"\(docs/([\w-]+\.md)", PAGES["README.md"]), "README.md", "index.md"} == set(PAGES)
