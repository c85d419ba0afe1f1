import struct
from html.parser import HTMLParser

import pytest

import spvkit as sk
from spvkit.api.modules import display
from spvkit.spirv.tools import assemble

HOSTILE = "</pre><script>alert(1)</script>&amp;\x1b[36m<img src=x onerror=y>"


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.text, self.tags, self.attributes = "", set(), set()
        self.feed(shown._repr_html_())
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def program(name="layer"):
    def function(x):
        return sk.sum(sk.tanh(x @ x), axis=0)

    function.__name__ = name
    return sk.jit(function).compile(sk.ArraySpec((4, 4), sk.float32), target="vulkan1.1")


def module_named(name):
    return sk.Module(
        assemble(
            f"""OpCapability Shader
            OpMemoryModel Logical GLSL450
            OpEntryPoint GLCompute %main "{name}"
            OpExecutionMode %main LocalSize 1 1 1
            %file = OpString "{name}"
            OpName %main "{name}"
            %void = OpTypeVoid
            %type = OpTypeFunction %void
            %main = OpFunction %void None %type
            %entry = OpLabel
            OpReturn
            OpFunctionEnd""",
            "vulkan1.1",
        )
    )


def test_a_module_shows_its_disassembly_in_colour():
    module = module_named("main")
    page = Page(module)
    assert page.tags == {"pre", "span"} and page.text.endswith(module.disassemble().rstrip("\n"))


def test_a_program_shows_its_plan_and_its_modules():
    shown = program()
    page = Page(shown)
    assert page.text.startswith(str(shown)) and page.text.count("OpEntryPoint GLCompute") == len(shown.modules)


@pytest.mark.parametrize("name", [HOSTILE, HOSTILE.replace("\x1b", "")])
def test_names_stay_text(name):
    module, shown = module_named(name), program()
    module.file = shown._compiled.name = name
    shown.modules[0] = module
    for page in (Page(module), Page(shown)):
        assert page.tags <= {"pre", "span", "details", "summary"} and page.attributes == {"style"}
        assert "<script>alert(1)</script>&amp;" in page.text and "\x1b" not in page.text


def test_a_display_is_bounded(monkeypatch):
    monkeypatch.setattr(display, "MAX_LINES", 20)
    monkeypatch.setattr(display, "MAX_MODULES", 2)
    shown = program()
    shown.modules += shown.modules[:1] * 5
    text = Page(shown).text
    assert text.count("module.disassemble() gives the rest") == 2 and len(text.splitlines()) < 45
    assert f"and {len(shown.modules) - 2} more modules" in text


def test_a_damaged_module_shows_what_can_be_read():
    module = sk.Module(bytes(module_named("main")) + struct.pack("<I", 9 << 16))
    assert "Incomplete" in Page(module).text
