"""The command as a whole process: its streams, its status and its imports."""

import contextlib
import os
import pty
import subprocess
import sys

import pytest
from spirv.samples import compute

from spvkit.base.version import __version__

SPVKIT = [sys.executable, "-m", "spvkit"]


def on_a_terminal(arguments, data, **variables):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    with subprocess.Popen(
        [*SPVKIT, *arguments], stdin=subprocess.PIPE, stdout=theirs, stderr=theirs, env=environment
    ) as child:
        os.close(theirs)
        child.stdin.write(data)
        child.stdin.close()
        shown = b""
        # A terminal ends with an error, not with an empty read.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown


def test_version(command):
    assert command("--version") == (0, f"spvkit {__version__}\n", "")


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("dump",),
        ("dump", "--asm", "--json", "m"),
        ("dump", "--json", "--source", "m"),
        ("validate", "--target-env", "x", "m"),
    ],
)
def test_wrong_usage_is_status_2(command, arguments):
    status, out, err = command(*arguments)
    assert (status, out) == (2, "")
    assert "usage: spvkit" in err


@pytest.mark.parametrize("name", ["dump", "validate", "asm", "opt", "cross"])
def test_an_unreadable_file_is_status_1(command, name):
    assert command(name, "absent") == (1, "", "error: cannot read absent: No such file or directory\n")
    assert command(name, ".") == (1, "", "error: cannot read .: Is a directory\n")


def test_dump_reads_standard_input_and_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *SPVKIT[1:], "dump", "-"], input=compute(), capture_output=True, check=True
    )
    assert result.stdout.startswith(b"<stdin>: SPIR-V 1.3")
    assert b"\x1b" not in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.decode().splitlines()}
    assert "spvkit.spirv.listing" in imported
    assert imported.isdisjoint({"numpy", "vulkan", "spvkit.vulkan", "ctypes"})


def test_output_is_utf_8_whatever_the_locale():
    data, environment = compute(notes='OpName %main "größe"'), {**os.environ, "PYTHONIOENCODING": "ascii"}
    result = subprocess.run(
        [*SPVKIT, "dump", "--asm", "-"], input=data, capture_output=True, env=environment, check=True
    )
    assert '"größe"'.encode() in result.stdout


def test_colour_is_for_terminals():
    assert b"\x1b[36m%void\x1b[0m" in on_a_terminal(["dump", "-"], compute())
    assert b" %void " in on_a_terminal(["dump", "-"], compute(), NO_COLOR="1")


def test_a_binary_is_not_written_to_a_terminal():
    assert b"name a file with -o" in on_a_terminal(["asm", "-"], b"OpCapability Shader")


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*SPVKIT, "dump", "-"], input=compute(), stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
