"""Which files a file imports. Stock `lean` is the judge."""

import json
import random
import subprocess

import pytest

from hier_peft.lean import find_toolchain
from hier_peft.lean.imports import import_graph

pytestmark = pytest.mark.lean
MODULES = {"A": "A", "Dir.B'": "Dir/B'", "«c d».«e.f»": "c d/e.f", "ℕ₁": "ℕ₁", "imported": "imported"}
GAPS = [" ", "\n", "\r\n", "\n  ", " -- import A\n", "/- a\nimport A\n-/", " /- /- nested -/\nimport A\n-/ "]
BODIES = ["", "/-!\nimport A\n-/", "/-- Said. -/ def x := 1", 'def s := "\nimport A\n"', "section\n/-\nimport A\n-/"]


def test_drawn_headers_import_what_lean_says(monkeypatch, tmp_path):
    monkeypatch.setenv("LEAN_SRC_PATH", str(tmp_path))
    toolchain, draw = find_toolchain(), random.Random(0)
    sources = [tmp_path / f"{stem}.lean" for stem in MODULES.values()]
    for source in sources:
        source.parent.mkdir(exist_ok=True)
        source.touch()
    paths = [tmp_path / f"Drawn{number}.lean" for number in range(200)]
    for path in paths:
        is_module = draw.random() < 0.5
        words = ["module"] if is_module else []
        for name in draw.sample(list(MODULES), draw.randint(0, 3)):
            form = draw.choice(["import", "public import", "meta import", "import all"]) if is_module else "import"
            words += [*form.split(), name]
        path.write_bytes(("".join(draw.choice(GAPS) + word for word in words) + "\n" + draw.choice(BODIES)).encode())

    done = subprocess.run([toolchain.lean, "--deps-json", *paths], capture_output=True, check=True)
    graph = import_graph([*sources, *paths], toolchain)
    for path, header in zip(paths, json.loads(done.stdout)["imports"], strict=True):
        names = {one["module"] for one in header["result"]["imports"]} - {"Init"}
        assert graph[path] == {tmp_path / f"{MODULES[name]}.lean" for name in names}, path.read_text()
