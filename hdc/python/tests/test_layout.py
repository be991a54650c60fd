"""Compares the package's structs and numbers with nicd_hdc.h, by having the C compiler assert them."""

from __future__ import annotations

import ctypes
import re
import subprocess
import unittest
from pathlib import Path

import nicd
from nicd import _library

HEADER = Path(__file__).parents[2] / "c" / "nicd_hdc.h"

STRUCTS: dict[str, type[ctypes.Structure]] = {
    "address": _library.Address,
    "path": _library.Path,
    "link": _library.Link,
    "rdma_port": _library.RDMAPort,
    "choice": _library.Choice,
    "reply": _library.Reply,
    "pending": _library.Pending,
    "options": _library.Options,
}

NUMBERS = {
    "result": {f"NICD_{r.name}": r.value for r in nicd.Result if r.value >= 0},
    "state": {f"NICD_{s.name}": s.value for s in nicd.State},
    "port": {f"NICD_{p.name if p.value else 'NO'}_PORT": p.value for p in nicd.Port},
    "cause": {f"NICD_{c.name if c.value else 'NO_CAUSE'}": c.value for c in nicd.Cause if c.value >= 0},
    "rdma_state": {f"NICD_RDMA_{s.name}" if s.value else "NICD_NO_RDMA": s.value for s in nicd.RDMAState},
}


class Layout(unittest.TestCase):
    def test_structs_and_numbers_are_the_headers(self) -> None:
        claims = [f"{name} == {value}" for numbers in NUMBERS.values() for name, value in numbers.items()]
        for name, struct in STRUCTS.items():
            claims.append(f"sizeof(struct nicd_{name}) == {ctypes.sizeof(struct)}")
            for field, *_ in struct._fields_:
                claims.append(f"offsetof(struct nicd_{name}, {field}) == {getattr(struct, field).offset}")
                claims.append(f"sizeof(((struct nicd_{name} *)0)->{field}) == {getattr(struct, field).size}")
        source = "#include <stddef.h>\n" + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
        command = ["cc", "-fsyntax-only", "-include", str(HEADER), "-x", "c", "-"]
        compiled = subprocess.run(command, input=source, text=True, capture_output=True)
        self.assertEqual(compiled.returncode, 0, compiled.stderr)

    def test_no_number_is_missing(self) -> None:
        bodies = dict(re.findall(r"enum nicd_(\w+) \{(.*?)\}", HEADER.read_text(), re.DOTALL))
        for name, numbers in NUMBERS.items():
            self.assertCountEqual(re.findall(r"NICD_\w+", bodies[name]), numbers)

    def test_a_later_daemons_numbers_are_unknown(self) -> None:
        self.assertIs(nicd.Cause(200), nicd.Cause.UNKNOWN)
        self.assertIs(nicd.Result(200), nicd.Result.UNKNOWN)
