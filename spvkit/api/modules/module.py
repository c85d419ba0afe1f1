"""`sk.Module`: a SPIR-V binary from any producer."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

from spvkit.base.errors import ArgumentError
from spvkit.spirv.binary import read_header
from spvkit.spirv.files import AnyPath, naming, read_file, write_file
from spvkit.spirv.reflection import Choices, Reflection, reflect

if TYPE_CHECKING:
    from spvkit.api.modules.foreign import ModuleKernel


class Module:
    """An immutable SPIR-V module. Only its header is checked here: `validate` judges the rest."""

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        try:
            self._data = data if type(data) is bytes else memoryview(data).tobytes()
        except TypeError:
            hint = "; to read a file, use Module.load(path)" if isinstance(data, str | PathLike) else ""
            raise ArgumentError(f"Module takes the bytes of a SPIR-V binary, not {type(data).__name__}{hint}") from None
        self._version = read_header(self._data).version
        self.file: str | None = None
        """The file that it was loaded from, for errors to name."""
        self._reflection: Reflection | None = None

    @classmethod
    def load(cls, path: AnyPath) -> Module:
        """The module in a file. Another kind of file, such as GLSL, is named in the error."""
        data = read_file(path)
        with naming(str(path)):
            module = cls(data)
        module.file = str(path)
        return module

    def save(self, path: AnyPath) -> None:
        """Writes the bytes as they are. The file is replaced whole or not at all."""
        write_file(path, self._data)

    def validate(self, target_env: str | None = None) -> None:
        """Raises InvalidModuleError unless the module keeps the rules of its SPIR-V version, or of `target_env`."""
        from spvkit.spirv.tools import validate

        with naming(self.file):
            validate(self._data, target_env)

    def disassemble(self, raw_id: bool = False) -> str:
        """Text that spirv-as accepts. `raw_id` keeps the numbers of ids in place of names."""
        from spvkit.spirv.listing import disassemble

        with naming(self.file):
            return disassemble(self._data, raw_id)

    def reflect(self) -> Reflection:
        """The entry points, variables and specialization constants."""
        if self._reflection is None:
            with naming(self.file):
                self._reflection = reflect(self._data)
        return self._reflection

    def kernel(self, entry_point: str | None = None, constants: Choices | None = None) -> ModuleKernel:
        """A compute entry point, launchable like any kernel. `constants` are specialization constants."""
        from spvkit.api.modules.foreign import ModuleKernel

        return ModuleKernel(self, entry_point, constants)

    def statistics(self, device: Any = None, entry_point: str | None = None) -> dict[str, bool | int | float]:
        """The driver's own figures for the pipeline, such as registers and spills, under the driver's names."""
        return self.kernel(entry_point).inspect(device).statistics

    def __bytes__(self) -> bytes:
        return self._data

    def __eq__(self, other: object) -> bool:
        return self._data == other._data if isinstance(other, Module) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._data)

    def __reduce__(self) -> tuple[type[Module], tuple[bytes]]:
        return type(self), (self._data,)

    def _repr_html_(self) -> str:
        from spvkit.api.modules.display import module_html

        return module_html(self)

    def __repr__(self) -> str:
        origin = f" from {self.file!r}" if self.file else ""
        return "<spvkit.Module: SPIR-V {}.{}, {:,} bytes{}>".format(*self._version, len(self._data), origin)
