"""After `fill --write`, the project builds and each status is true. `lake build` is the judge of both."""

import errno
import os
import re
import subprocess
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierarchyWarning
from hier_peft.lean.toolchain import modules
from tests.lean.toolchain.test_as_lake_builds import in_own_folder, lake, write  # noqa: F401
from tests.proving.filling.test_fill import Watched

pytestmark = [pytest.mark.lean, pytest.mark.filterwarnings("error::hier_peft.HierarchyWarning")]
LAKEFILE = 'name = "p"\ndefaultTargets = ["P"]\n[[lean_lib]]\nname = "P"\n'
TWO_HOLES = "theorem guarded : 1 = 1 := sorry\ntheorem free : 2 = 2 := sorry\n"
GUARD = "/-- info: 'guarded' depends on axioms: [sorryAx] -/\n#guard_msgs in #print axioms guarded\n"
LEMMA = "@[irreducible] def f (n : Nat) := n + n\ntheorem a : f 1 = 2 := sorry\n"
CITING = "import P.A\ntheorem b : 2 = f 1 := sorry\n"
TACTICS = ["rfl", "guard_target =ₛ f 1 = 2; unfold f; rfl", "exact a.symm"]


def project(files, folder="."):
    write({f"{folder}/{name}": text for name, text in ({"lakefile.toml": LAKEFILE} | files).items()})
    lake("build", folder=folder)


def fill(paths=".", during_search=lambda: None, **options):
    source = Watched(TACTICS, lambda _: during_search())
    settings = {"write": True, "output": "run", "workers": 1, "tactic_timeout": 100, "expansions": 1} | options
    return hier_peft.fill(paths, model=source, lookup=False, automation=False, **settings)


def statuses(outcome):
    return {hole.declaration: hole.status for hole in outcome.holes}


def assert_true_to_lake(outcome, folder="."):
    """The project builds, and just the theorems that are called proved are free of `sorry`."""
    lake("build", folder=folder)
    names = list(statuses(outcome))
    Path(folder, ".Axioms.lean").write_text("import P\n" + "".join(f"#print axioms {name}\n" for name in names))
    resting = re.findall(r"'(\w+)' depends on axioms: .*sorryAx", lake("env", "lean", ".Axioms.lean", folder=folder))
    assert resting == [name for name in names if statuses(outcome)[name] != "proved"]


def around_compiles(monkeypatch, wrap):
    """`wrap` gets the command of each compile in the scratch folder, and returns the one to run."""
    run = modules.run_to_end

    def wrapped(command, *place):
        return run(wrap(command) if any(str(word).startswith("--o=") for word in command) else command, *place)

    monkeypatch.setattr(modules, "run_to_end", wrapped)


def test_a_file_that_includes_others_is_checked_against_its_importers():
    included = 'def v := include_str "v.txt"\ndef w := include_str "../../outside.txt"\n'
    write({"outside.txt": "2.0"})
    project({"P/A.lean": included + TWO_HOLES, "P/v.txt": "1.0", "P.lean": f"import P.A\n{GUARD}"}, "p")
    outcome = fill("p")
    assert statuses(outcome) == {"guarded": "open", "free": "proved"}
    assert ("P.lean no longer builds" in outcome.holes[0].reason, outcome.errors) == (True, [])
    assert_true_to_lake(outcome, "p")


def test_files_and_folders_behind_links_are_the_modules_that_lake_takes_them_for():
    """The filled file needs its library's option, and only a glob reaches its importer."""
    needs_option = "example : ∀ n, n < 200 → n ≤ n * n := by decide\n"
    write({"elsewhere/Real.lean": needs_option + TWO_HOLES})
    write({"tests/Guard.lean": f"import P.A\n{GUARD}"})
    Path("p/P").mkdir(parents=True)
    Path("p/P/A.lean").symlink_to("../../elsewhere/Real.lean")
    Path("p/P/Tests").symlink_to("../../tests")
    Path("p/round").symlink_to(".")
    options = 'globs = ["P.*"]\nleanOptions = { maxRecDepth = 20000 }\n'
    project({"lakefile.toml": LAKEFILE + options, "P.lean": "import P.A\n"}, "p")
    outcome = fill("p")
    assert (statuses(outcome), Path("p/P/A.lean").is_symlink()) == ({"guarded": "open", "free": "proved"}, True)
    assert_true_to_lake(outcome, "p")


def test_importers_are_checked_when_the_project_is_not_up_to_date():
    project({"P/A.lean": "", "P/Other.lean": "", "P.lean": "import P.A\nimport P.Other\n"})
    write({"P/A.lean": TWO_HOLES, "P/Other.lean": "def new := 1\n", "Stray.lean": "import P.A\nimport Nowhere\n"})
    write({"P.lean": f"import P.A import P.Other\n#guard new = 1\n{GUARD}"})
    with pytest.warns(HierarchyWarning, match=r"without the new proofs: \S+Stray.lean$"):
        outcome = fill()
    assert statuses(outcome) == {"guarded": "open", "free": "proved"}
    assert_true_to_lake(outcome)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("kill -KILL $$", "Lean was killed"),
        # As on a full disk, Lean's output is cut short while it reports success.
        ('trap "" XFSZ; ulimit -f 0; exec "$@"', "failed to read file"),
    ],
    ids=["killed", "cut short"],
)
def test_proofs_that_could_not_be_checked_are_not_written(script, cause, monkeypatch):
    project({"P/A.lean": TWO_HOLES, "P.lean": f"import P.A\n{GUARD}"})
    around_compiles(monkeypatch, lambda command: ["/bin/sh", "-c", script, "sh", *command])
    outcome = fill()
    assert (Path("P/A.lean").read_text(), set(statuses(outcome).values())) == (TWO_HOLES, {"open"})
    (error,) = outcome.errors
    assert (error.startswith("P/A.lean is left alone"), cause in error) == (True, True)


@pytest.mark.parametrize("obstacle", ["read-only", "cannot be replaced"])
def test_a_proof_rests_on_a_lemma_that_was_not_written(obstacle, monkeypatch):
    project({"P/A.lean": LEMMA, "P.lean": CITING})
    replace = Path.replace

    def refuse_lemma(draft, target):
        if Path(target).name == "A.lean":
            raise OSError(errno.EBUSY, obstacle)
        return replace(draft, target)

    if obstacle == "read-only":
        Path("P/A.lean").chmod(0o444)
    else:  # By then, the other file has been replaced.
        monkeypatch.setattr(Path, "replace", refuse_lemma)
    outcome = fill()
    assert statuses(outcome) == {"a": "open", "b": "rests_on_sorry"}
    assert (outcome.written, outcome.steps, obstacle in outcome.errors[0]) == (["P.lean"], 0, True)
    assert list(Path().rglob("*.draft")) == []
    assert_true_to_lake(outcome)


def test_a_file_is_left_alone_if_an_import_is_edited_during_the_search():
    holes = "import P.Between\ntheorem t : seven = 7 := sorry\n"
    project({"P/A.lean": "def seven := 7\n", "P/Between.lean": "import P.A\n", "P.lean": holes})
    outcome = fill(during_search=lambda: write({"P/A.lean": "def seven := 8\n"}))
    assert (statuses(outcome), "A.lean, which has changed" in outcome.errors[0]) == ({"t": "open"}, True)
    assert_true_to_lake(outcome)


def test_a_file_is_left_alone_if_an_importer_is_edited_after_its_check(monkeypatch):
    project({"P/A.lean": TWO_HOLES, "P.lean": "import P.A\n"})

    def then_edit(command):
        if Path(command[-1]).name != "P.lean":
            return command
        return ["/bin/sh", "-c", '"$@" && printf %s "$0" >> P.lean', GUARD, *command]

    around_compiles(monkeypatch, then_edit)
    outcome = fill()
    assert (outcome.written, "P.lean has changed" in outcome.errors[0]) == ([], True)
    assert_true_to_lake(outcome)


def test_only_a_header_imports_and_a_true_cycle_stops_nothing_else():
    usage = "/-! Use it so:\nimport P\n-/\n"
    project({"P/A.lean": usage + TWO_HOLES, "P.lean": "import P.A\n"})
    write({"P/Hen.lean": "import P.A\nimport P.Egg\n", "P/Egg.lean": "import P.Hen\n"})
    with pytest.warns(HierarchyWarning, match="Hen.lean"):
        outcome = fill()
    assert statuses(outcome) == {"guarded": "proved", "free": "proved"}
    assert_true_to_lake(outcome)


def test_a_project_is_filled_on_top_of_another_that_it_requires():
    write({"lib/lakefile.toml": 'name = "lib"\n[[lean_lib]]\nname = "Lib"\n', "lib/Lib.lean": LEMMA})
    requires = '[[require]]\nname = "lib"\npath = "../lib"\n'
    project({"lakefile.toml": LAKEFILE + requires, "P.lean": CITING.replace("P.A", "Lib")}, "app")
    outcome = fill()
    assert statuses(outcome) == {"b": "proved", "a": "proved"}
    assert_true_to_lake(outcome, "app")


def test_a_nested_checkout_is_filled_only_if_it_is_named(capfd):
    hole = "theorem {} : 1 = 1 := sorry\n".format
    project({"P.lean": hole("own")})
    write({"clone/Theirs.lean": hole("cloned"), "copy/lakefile.toml": LAKEFILE, "copy/P.lean": hole("copied")})
    subprocess.run(["git", "init", "clone"], check=True, capture_output=True)
    assert fill().written == ["P.lean"]
    assert re.findall(r"note: (\w+) is a checkout", capfd.readouterr().err) == ["clone", "copy"]
    assert fill([".", "clone"]).written == ["clone/Theirs.lean"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner_or_is_left_alone(monkeypatch):
    write({"Kept.lean": TWO_HOLES, "Refused.lean": TWO_HOLES})
    chown = os.chown
    chown("Kept.lean", 1234, 5678)
    chown("Refused.lean", 4321, 5678)

    def as_another_user(path, user, group):
        if user == 4321:
            raise PermissionError(errno.EPERM, "Operation not permitted")
        chown(path, user, group)

    monkeypatch.setattr(os, "chown", as_another_user)
    outcome = fill()
    assert [(path.stat().st_uid, path.stat().st_gid) for path in sorted(Path().glob("*.lean"))] == [
        (1234, 5678),
        (4321, 5678),
    ]
    assert (outcome.written, "Refused.lean" in outcome.errors[0]) == (["Kept.lean"], True)
