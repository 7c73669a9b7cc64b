"""Finding Lean, Lake projects, and the messages for a set-up that does not fit."""

import dataclasses
import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from hier_peft import HierPeftError, prove_all
from hier_peft.cli import main
from hier_peft.lean import (
    FileTheorem,
    Lean,
    LeanNotFoundError,
    MissingImportError,
    Proved,
    Statement,
    find_toolchain,
    read_held_out,
)
from hier_peft.lean.build import build_program
from hier_peft.lean.theorems import project_of_held_out
from hier_peft.lean.toolchain.finding import installed_marker, installed_prefix
from hier_peft.lean.toolchain.install import install_lean
from hier_peft.lean.toolchain.versions import SUPPORTED

pytestmark = pytest.mark.lean

PROJECT = {
    "a dependency/lakefile.toml": 'name = "dep"\n[[lean_lib]]\nname = "Dep"\n',
    "a dependency/Dep.lean": "def triple (n : Nat) := 3 * n\n",
    "my project/lakefile.toml": (
        'name = "mine"\ndefaultTargets = ["Mine"]\n[leanOptions]\npp.unicode.fun = true\n'
        '[[require]]\nname = "dep"\npath = "../a dependency"\n[[lean_lib]]\nname = "Mine"\n'
    ),
    "my project/Mine/Tactic.lean": (
        "import Lean.Elab.Tactic.Basic\nimport Dep\nopen Lean.Elab.Tactic\n"
        'elab "crush" : tactic => do evalTactic (← `(tactic| (simp only [triple]; omega)))\n'
    ),
    "my project/Mine.lean": (
        "import Mine.Tactic\ntheorem mine : (fun n => triple n) = fun n => n + n + n := by\n  funext n\n  crush\n"
    ),
}


def test_a_lake_project_with_a_dependency_and_its_own_tactic(toolchain, tmp_path, tmp_path_factory, capsys):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    project = tmp_path / "my project"
    extract = ["extract", str(project), "--output", str(tmp_path / "steps.jsonl"), "--held-out", "1", "--workers", "1"]
    with pytest.raises(SystemExit) as ending:
        main(extract)
    assert ending.value.code == 2
    assert "lake build" in capsys.readouterr().err

    subprocess.run([toolchain.sysroot / "bin" / "lake", "build"], cwd=project, env=toolchain.environment, check=True)
    with pytest.raises(SystemExit) as ending:
        main(extract)
    assert ending.value.code == 0
    first, _ = map(json.loads, (tmp_path / "steps.held_out.jsonl").read_bytes().splitlines())
    assert (first["file"], first["state"]) == ("Mine.lean", "⊢ (fun n ↦ triple n) = fun n ↦ n + n + n")

    # The theorems find their project after the file has moved, and after both have.
    (tmp_path / "elsewhere").mkdir()
    copy = shutil.copy(tmp_path / "steps.theorems.jsonl", tmp_path / "elsewhere")
    assert prove_all(copy, tmp_path / "run", tactics=["funext n; crush"]).summaries[0]["proved"] == 1
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved"), dirs_exist_ok=True)
    assert project_of_held_out(moved / "steps.theorems.jsonl") == moved / "my project"

    (project / "Mine/Open.lean").write_text(
        "import Mine.Tactic\ntheorem todo (n : Nat) : n ≤ triple n := sorry\n", "utf-8"
    )
    assert prove_all(project, project / "run", tactics=["crush"]).results[0]["todo"].proved

    with Lean(find_toolchain(project), tactic_timeout=300) as lean:
        (theorem,) = read_held_out(tmp_path / "steps.theorems.jsonl")
        assert theorem.tactics == ("funext n", "crush")
        assert lean.pose(theorem).text == first["state"]
        assert isinstance(lean.check(theorem, theorem.tactics), Proved)
        state = lean.pose(Statement("t", "theorem t (n : Nat) : n ≤ triple n", "import Mine.Tactic"))
        assert isinstance(lean.run(state, "crush"), Proved)
        (project / "Wants.lean").write_text("import Mathlib.Tactic\nexample : True := sorry\n")
        with pytest.raises(MissingImportError, match="my project"):
            lean.find_sorries(project / "Wants.lean")


@pytest.fixture
def only_program(tmp_path, monkeypatch):
    """Puts a shell script on the PATH, alone."""
    monkeypatch.setenv("HIER_PEFT_CACHE", str(tmp_path / "no cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "bin").mkdir()

    def write(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


MANIFEST = json.dumps(
    {"packagesDir": ".lake/packages", "packages": [{"type": "git", "name": "mathlib", "rev": "a" * 40}]}
)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"lakefile.toml": '[[require]]\nname = "mathlib"'}, "Run `lake build`"),
        ({"lakefile.lean": 'require mathlib from git "…"'}, "Run `lake build`"),
        ({"lakefile.toml": "", "lake-manifest.json": MANIFEST}, "mathlib is missing. Run `lake build`"),
        ({"lakefile.toml": "", "lake-manifest.json": MANIFEST, ".lake/packages/mathlib/.git/HEAD": "b" * 40}, "commit"),
        ({"lakefile.toml": "", "lean-toolchain": "leanprover/lean4:v4.31.0\n"}, "elan lacks its Lean"),
        ({"lakefile.toml": "", "lean-toolchain": "leanprover/lean4:v4.9.0-rc1\n"}, f"Lean 4.9, .* {SUPPORTED}"),
    ],
)
def test_lake_is_not_started_where_it_would_download(tmp_path, only_program, files, cause):
    only_program("lake", f"echo > '{tmp_path}/started'")
    only_program("elan", "echo 'leanprover/lean4:v4.33.0 (default)'")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(HierPeftError, match=cause):
        find_toolchain(tmp_path)
    assert not (tmp_path / "started").exists()


def test_a_missing_lake_is_named(tmp_path, only_program):
    only_program("lean", "")
    (tmp_path / "lakefile.toml").write_text("")
    with pytest.raises(LeanNotFoundError, match=r"needs `lake`.*version manager$"):
        find_toolchain(tmp_path)


def test_an_older_lean_is_refused_and_a_newer_one_is_tried(only_program, capsys):
    only_program("lean", "echo 'Lean (version 4.12.0, x86_64, Release)'")
    with pytest.raises(HierPeftError, match=f"is Lean 4.12, and hier_peft works with {SUPPORTED}"):
        find_toolchain()
    only_program("lean", "echo 'Lean (version 4.100.0-rc1, x86_64, Release)'")
    assert "4.100" in find_toolchain().version
    assert f"4.100 is newer than {SUPPORTED}" in capsys.readouterr().err


def test_a_folder_that_is_no_project(tmp_path):
    with pytest.raises(HierPeftError, match="no lakefile"):
        find_toolchain(tmp_path)


def test_a_project_that_pins_another_version(toolchain, tmp_path, monkeypatch):
    # With elan on the PATH, the pinned version would be fetched instead.
    monkeypatch.setenv("PATH", toolchain.environment["PATH"])
    (tmp_path / "lakefile.toml").write_text('name = "old"\n')
    (tmp_path / "lean-toolchain").write_text("leanprover/lean4:v4.25.0\n")
    with pytest.raises(HierPeftError, match=r"asks for Lean 4\.25\.0.*elan"):
        find_toolchain(tmp_path)


def test_lean_on_the_path_is_used_and_none_at_all_names_the_fix(toolchain, tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_PEFT_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", str(toolchain.lean.parent))
    assert find_toolchain() == toolchain
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LeanNotFoundError, match="hier-peft install-lean"):
        find_toolchain()


def test_a_toolchain_that_cannot_compile_the_program(toolchain, tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_PEFT_CACHE", str(tmp_path))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "lean").write_text("#!/bin/sh\necho 'unknown constant'; exit 1\n")
    (tmp_path / "bin" / "lean").chmod(0o755)
    with pytest.raises(HierPeftError, match=r"(?s)4\.0\.0\) does not fit.*unknown constant"):
        build_program(dataclasses.replace(toolchain, sysroot=tmp_path, version="Lean (version 4.0.0)"))


def test_installing_again_changes_nothing(toolchain, capsys):
    built = build_program(toolchain).stat().st_mtime_ns
    with pytest.raises(SystemExit) as ending:
        main(["install-lean"])
    assert ending.value.code == 0
    assert capsys.readouterr() == (f"{toolchain.version} is ready in {toolchain.sysroot}\n", "")
    assert build_program(toolchain).stat().st_mtime_ns == built


@pytest.mark.parametrize(("offered", "is_installed"), [("4.33.0", False), ("4.33.10", True)])
def test_a_newer_patch_release_takes_the_place_of_ours(tmp_path, monkeypatch, offered, is_installed):
    import rattler

    async def solve(*_, **__):
        return [SimpleNamespace(name=rattler.PackageName("lean4"), version=rattler.Version(offered))]

    async def install(records, *_, **__):
        installed.extend(str(record.version) for record in records)

    installed = []
    monkeypatch.setenv("HIER_PEFT_CACHE", str(tmp_path))
    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    (installed_prefix() / "conda-meta").mkdir(parents=True)
    (installed_prefix() / "conda-meta" / "lean4-4.33.0-h0_0.json").touch()
    installed_marker().touch()
    install_lean()
    assert installed == ([offered] if is_installed else [])


ROW = {"format_version": 1, "name": "a\u2028b", "path": "A.lean", "line": 3, "tactics": ["rfl"]}


def test_held_out_theorems_as_windows_saves_them(tmp_path):
    path = tmp_path / "theorems.jsonl"
    path.write_text(json.dumps(ROW, ensure_ascii=False) + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert read_held_out(path) == [FileTheorem("a\u2028b", "A.lean", 3)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"name": ', "not valid JSON"),
        (json.dumps(ROW | {"format_version": 3}), "format_version is 3"),
        (json.dumps(ROW | {"line": "3"}), "not a held-out theorem"),
        ("[]", "expected a JSON object"),
    ],
)
def test_a_bad_held_out_row_is_named(tmp_path, line, cause):
    path = tmp_path / "theorems.jsonl"
    path.write_text(f"{json.dumps(ROW)}\n{line}\n")
    with pytest.raises(HierPeftError, match=f"theorems.jsonl, line 2: {cause}"):
        read_held_out(path)
