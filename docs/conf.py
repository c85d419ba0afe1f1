"""Sphinx's settings, and the directive that writes the reference from the package's docstrings."""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np
from docutils import nodes
from sphinx import addnodes
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

import spvkit as sk
from spvkit.base.dtypes import DType
from spvkit.base.version import __version__ as release  # noqa: F401

project = "spvkit"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 4
smartquotes = False
default_role = "literal"
autodoc_typehints = "none"
autodoc_default_options = {"undoc-members": True}
suppress_warnings = ["misc.highlighting_failure"]  # Pygments has no lexer for MLIR.

NUMPY = "https://numpy.org/doc/stable/reference"
SCIPY = "https://docs.scipy.org/doc/scipy/reference"
PYTORCH = "https://docs.pytorch.org/docs/stable"
COUNTERPARTS = {"spvkit": np, "spvkit.lang": np, "spvkit.linalg": np.linalg, "spvkit.fft": np.fft}
PUBLIC_NAME = re.compile(r"@?(sk|sl|spvkit)\.([\w.]+)")
UNLIKE_NUMPY = {"spvkit.load", "spvkit.dtype", "spvkit.lang.load", "spvkit.lang.select", "spvkit.lang.dot"}


class Namespace(SphinxDirective):
    """Every function and constant of a module. Classes are listed by hand, since only some members are public."""

    required_arguments = 1

    def run(self):
        module, lines = importlib.import_module(self.arguments[0]), []
        for name in sorted(module.__all__):
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(value, DType):
                lines.append(f".. py:data:: {full}\n\n   An :doc:`element type </types>`.")
            elif module is sk and sk._homes()[name] == "numpy":
                lines.append(f".. py:data:: {full}\n\n   NumPy's own.")
            elif inspect.isfunction(value) or hasattr(value, "__wrapped__"):
                lines.append(f".. autofunction:: {full}")
            elif not inspect.isclass(value) and not inspect.ismodule(value):
                lines.append(f".. py:data:: {full}\n   :value: {value!r}")
        return self.parse_text_to_nodes("\n\n".join(lines))


def link_to_counterpart(app, what, name, value, options, lines):
    """Begins with NumPy's, SciPy's or PyTorch's page, so that a docstring needs to say only what it adds."""
    owner, _, short = name.rpartition(".")
    if owner == "spvkit.nn":
        site, page = (
            PYTORCH,
            "torch.nn.functional." + ("scaled_dot_product_attention" if short == "attention" else short),
        )
    elif owner.removesuffix(".windows") in ("spvkit.ndimage", "spvkit.signal", "spvkit.special"):
        site, page = SCIPY, name.replace("spvkit", "scipy")
    elif owner == "spvkit.Array" and hasattr(np.ndarray, short) and short not in ("device", "to_device"):
        site, page = NUMPY, f"numpy.ndarray.{short}"
    elif what == "function" and hasattr(COUNTERPARTS.get(owner), short) and name not in UNLIKE_NUMPY:
        # An alias such as np.abs has no page, so the link takes the function's own name.
        site, page = NUMPY, f"{COUNTERPARTS[owner].__name__}.{getattr(COUNTERPARTS[owner], short).__name__}"
    else:
        return
    lines[:0] = [f"Like `{page} <{site}/generated/{page}.html>`__.", ""]


def hide_context(app, what, name, value, options, signature, result):
    """The compiler passes a builtin's first parameter."""
    if name.startswith("spvkit.lang.") and signature:
        return re.sub(r"^\(context(, )?", "(", signature), result
    return None


def link_names(app, tree):
    """Makes `sk.name` and `sl.name` links into the reference, and in the list of functions each bare name."""
    for literal in list(tree.findall(nodes.literal)):
        text = literal.astext()
        if app.env.docname == "functions" and text in sk.__all__:
            text = f"sk.{text}"
        if (found := PUBLIC_NAME.match(text)) and not isinstance(literal.parent, addnodes.pending_xref):
            target = f"spvkit.lang.{found[2]}" if found[1] == "sl" else f"spvkit.{found[2]}"
            link = addnodes.pending_xref("", literal.deepcopy(), refdomain="py", reftype="obj", reftarget=target)
            literal.replace_self(link)


def check_coverage(app, environment):
    pinned = Path(app.srcdir).parent.joinpath("tests/public_names.txt").read_text(encoding="utf-8")
    for name in re.findall(r"^(?:class )?sk(\.[\w.]+)", pinned, re.MULTILINE):
        if f"spvkit{name}" not in environment.domains["py"].objects and not re.match(r"\.ndarray\.", name):
            logging.getLogger(__name__).warning("the reference lacks sk%s", name)


def setup(app):
    app.add_directive("namespace", Namespace)
    app.connect("autodoc-process-docstring", link_to_counterpart)
    app.connect("autodoc-process-signature", hide_context)
    app.connect("doctree-read", link_names)
    app.connect("env-check-consistency", check_coverage)
