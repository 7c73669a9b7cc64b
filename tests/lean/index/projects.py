"""Seeded Lake projects in which every name says where it comes from, and every proof carries its theorem's mark."""

import json
import random
import re
import subprocess
from dataclasses import dataclass

from hier_peft.lean import find_toolchain

IMPORTS = {"Base": [], "Side": [], "Middle": ["Base"], "Top": ["Middle"]}
LAKEFILE = (
    'name = "p"\ndefaultTargets = ["P"]\n[[require]]\nname = "dep"\npath = "vendor/dep"\n[[lean_lib]]\nname = "P"\n'
)
PROOFS = [
    "by\n  have {mark} : {x} = {x} := rfl\n  constructor\n  · exact Nat.le_refl _\n  · exact {h}",
    "by\n  refine ⟨?_, {h}⟩\n  classical\n  have {mark} := {h}\n  omega",
    "(fun {mark} => ⟨Nat.le_refl _, {mark}⟩) {h}",
]


@dataclass
class Declared:
    module: str
    place: int
    is_private: bool


def build(folder):
    toolchain = find_toolchain(folder)
    subprocess.run(["lake", "build"], cwd=folder, env=toolchain.environment, check=True, capture_output=True)


def make_project(folder, seed):
    """Returns each declaration by its number: `fun7` is a definition, and `thm8` a theorem whose proof has `mark8`."""
    chance, declared = random.Random(seed), {}
    (folder / "vendor/dep").mkdir(parents=True)
    (folder / "P").mkdir()
    (folder / "vendor/dep/lakefile.toml").write_text('name = "dep"\n[[lean_lib]]\nname = "Dep"\n')
    (folder / "vendor/dep/Dep.lean").write_text("def fun0 (n : Nat) := n\ntheorem thm0 : fun0 1 ≤ fun0 1 := by omega\n")
    package = {"type": "path", "name": "dep", "dir": "vendor/dep", "inherited": False, "configFile": "lakefile.toml"}
    (folder / "lake-manifest.json").write_text(json.dumps({"version": "1.1.0", "name": "p", "packages": [package]}))
    (folder / "lakefile.toml").write_text(LAKEFILE)
    (folder / "P.lean").write_text("import P.Top\nimport P.Side\n")
    for module, imports in IMPORTS.items():
        functions = [0, *(n for n, one in declared.items() if one.module in above(module) and n % 2)]
        lines = ["import Dep", *(f"import P.{name}" for name in imports), ""]
        for place in range(9):
            is_definition, function = place == 0 or chance.random() < 0.25, f"fun{chance.choice(functions)}"
            number = 2 * len(declared) + 2 + is_definition
            declared[number] = Declared(module, place, not is_definition and chance.random() < 0.2)
            if is_definition:
                functions.append(number)
                lines.append(f"/-- A doc comment. -/\ndef fun{number} : Nat → Nat\n| 0 => 0\n| n + 1 => {function} n")
                continue
            x, h = chance.choice("abn"), chance.choice(["h", "hx", "less"])
            proof = chance.choice(PROOFS).format(mark=f"mark{number}", x=x, h=h)
            statement = f"({x} : Nat) ({h} : 0 < {x}) : {function} {x} ≤ {function} {x} ∧ 0 < {x}"
            lines.append(f"{'private ' * declared[number].is_private}theorem thm{number} {statement} := {proof}")
        (folder / f"P/{module}.lean").write_text("\n".join(lines) + "\n")
    build(folder)
    return declared


def above(module):
    return {name for imported in IMPORTS[module] for name in (imported, *above(imported))}


def numbers(pattern, text):
    return set(map(int, re.findall(pattern, text, re.MULTILINE)))
