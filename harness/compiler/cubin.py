"""Reads constants and parameter sizes out of a cubin, which is a 64-bit little-endian ELF file."""

import struct
from typing import NamedTuple

_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_NO_BITS = 8  # a section that holds only zeros, and so takes no room in the file
_SIZED_RECORD = 4  # in .nv.info; the other kinds of record carry their value in the header
_PARAMETER_INFO = 0x17


class _Section(NamedTuple):
    data: bytes
    link: int


class Cubin:
    def __init__(self, image: bytes) -> None:
        (table,) = struct.unpack_from("<Q", image, 0x28)
        count, names_index = struct.unpack_from("<HH", image, 0x3C)
        headers = [_SECTION.unpack_from(image, table + i * _SECTION.size) for i in range(count)]
        self._sections = [
            _Section(bytes(size) if kind == _NO_BITS else image[start : start + size], link)
            for _, kind, _, _, start, size, link, *_ in headers
        ]
        names = self._sections[names_index].data
        self._by_name = {
            _string(names, header[0]): section
            for header, section in zip(headers, self._sections, strict=True)
        }

    def constants(self, prefix: str) -> dict[str, int]:
        """The integer `__constant__` variables whose names start with `prefix`, without it."""
        symbols, found = self._by_name[".symtab"], {}
        for name_at, _, _, section, start, size in _SYMBOL.iter_unpack(symbols.data):
            name = _string(self._sections[symbols.link].data, name_at)
            if name.startswith(prefix) and size:
                value = self._sections[section].data[start : start + size]
                found[name.removeprefix(prefix)] = int.from_bytes(value, "little", signed=True)
        return dict(sorted(found.items()))

    def parameter_sizes(self, entry: str) -> tuple[int, ...]:
        info, at, sizes = self._by_name[f".nv.info.{entry}"].data, 0, {}
        while at < len(info):
            kind, attribute, length = struct.unpack_from("<BBH", info, at)
            if attribute == _PARAMETER_INFO:
                _, position, _, packed = struct.unpack_from("<IHHI", info, at + 4)
                sizes[position] = packed >> 18
            at += 4 + (length if kind == _SIZED_RECORD else 0)
        return tuple(sizes[position] for position in sorted(sizes))


def _string(table: bytes, start: int) -> str:
    return table[start : table.index(0, start)].decode()
