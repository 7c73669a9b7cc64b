"""We see a project's files as `lake build` does, which is the reference throughout."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import hier_peft
from hier_peft.lean import Lean, Proved, find_toolchain
from hier_peft.lean.toolchain.projects import project_around
from hier_peft.lean.toolchain.versions import UnsupportedLeanError

pytestmark = pytest.mark.lean
CASES = Path(__file__).parents[1] / "cases"
QUICK = {"output": "run", "workers": 1, "tactic_timeout": 100, "time_limit": 300}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAKE_CACHE_DIR", str(tmp_path / "cache"))


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def lake(*arguments, folder=".", check=True):
    toolchain = find_toolchain()
    done = subprocess.run(
        [toolchain.sysroot / "bin/lake", *arguments],
        cwd=folder,
        env=toolchain.environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done.stdout


def statuses(outcome):
    return [hole.status for hole in outcome.holes]


def test_where_warnings_are_errors_a_sorry_is_still_a_hole():
    shutil.copytree(CASES / "strict_project", ".", dirs_exist_ok=True)
    lake("build")
    assert not hier_peft.extract(["Strict"], output="steps.jsonl", workers=1).errors
    assert len(Path("steps.jsonl").read_text().splitlines()) == 4
    hier_peft.prove_all("Strict/Todo.lean", tactics=["omega"], **QUICK | {"output": "proofs"})
    assert json.loads(Path("proofs/results.jsonl").read_text())["proved"]

    with Lean(find_toolchain("."), check_timeout=300) as lean:
        (theorem,) = lean.find_sorries("Strict/Todo.lean")
        # It proves the theorem, but a linter's warning would fail the build.
        assert "unused" in lean.check(theorem, ["simp [Nat.mul_comm]"]).message

    assert statuses(hier_peft.fill("Strict/Todo.lean", tactics=["omega"], write=True, **QUICK)) == ["proved"]
    lake("build", "+Strict.Todo")


def test_the_lakefiles_arguments_count():
    shutil.copytree(CASES / "lean_args", ".", dirs_exist_ok=True)
    assert statuses(hier_peft.fill("Deep.lean", tactics=["decide"], write=True, **QUICK)) == ["proved"]
    assert "sorry" not in lake("build")


def test_modules_that_lie_only_in_lakes_cache_are_found():
    write(
        {
            "lakefile.toml": 'name = "p"\nenableArtifactCache = true\n[[lean_lib]]\nname = "P"\nglobs = ["P.+"]\n',
            "P/Base.lean": "def seven := 7\n",
            "P/Middle.lean": "import P.Base\ntheorem one : seven = 7 := by\n  sorry\n",
            "P/Top.lean": "import P.Middle\ntheorem two : 7 = seven := by\n  sorry\n",
        }
    )
    lake("build", "P")
    shutil.rmtree(".lake/build")
    lake("build", "P")
    assert not list(Path(".lake").rglob("*.olean"))

    row = {"name": "t", "header": "import P.Top\n", "formal_statement": "theorem t : seven = 7 := by", "answer": "rfl"}
    with hier_peft.LeanReward(workers=1, project=".") as reward:
        assert reward([""], ["rfl"], formal_statement=[row["formal_statement"]], header=[row["header"]]) == [1.0]
    # The second proof rests on the first, so it holds only on top of the filled module.
    outcome = hier_peft.fill("P", tactics=["exact one.symm", "exact (rfl : seven = 7)"], write=True, **QUICK)
    assert statuses(outcome) == ["proved", "proved"]
    assert "sorry" not in lake("build", "P")


def test_a_plug_in_is_loaded():
    """Without it, the interpreter has no code for a function that C defines."""
    write(
        {
            "lakefile.toml": 'name = "p"\n[[lean_lib]]\nname = "P"\nprecompileModules = true\nglobs = ["P.+"]\n',
            "P/Native.lean": "@[export hier_twice] def twiceImpl (n : Nat) := 2 * n\n"
            '@[extern "hier_twice"] opaque twice : Nat → Nat\n',
            "P/Use.lean": "import P.Native\n#guard twice 2 = 4\ntheorem t : 1 = 1 := by\n  rfl\n",
        }
    )
    lake("build", "P")
    assert not hier_peft.extract(["P/Use.lean"], output="steps.jsonl", workers=1).errors


def test_a_file_of_a_dependency_belongs_to_the_project_that_fetched_it():
    write({"low/lakefile.toml": 'name = "low"\n[[lean_lib]]\nname = "Low"\n', "low/Low.lean": "def seven := 7\n"})
    requires = '[[require]]\nname = "{0}"\ngit = "{1}"\nrev = "main"\n'
    write(
        {
            "dep/lakefile.toml": f'name = "dep"\n{requires.format("low", Path("low").resolve())}'
            '[[lean_lib]]\nname = "Dep"\n',
            "dep/Dep.lean": "import Low\ntheorem t : seven = 7 := by\n  sorry\n",
            "app/lakefile.toml": f'name = "app"\n{requires.format("dep", Path("dep").resolve())}',
        }
    )
    for folder in ("low", "dep"):
        lake("update", folder=folder)
        shutil.rmtree(f"{folder}/.lake", ignore_errors=True)
        for command in ("init -b main", "add .", "-c user.name=a -c user.email=a@example.com commit -m first"):
            subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    lake("build", "Dep", folder="app")
    file = Path("app/.lake/packages/dep/Dep.lean")
    assert project_around(file) == Path("app").resolve()
    assert statuses(hier_peft.fill(file, tactics=["rfl"], **QUICK)) == ["proved"]
    assert not (file.parent / ".lake/packages").exists()


PRIVATE = "module\npublic section\nprivate def secret := 7\nexample : secret = 7 := by\n  sorry\n"


def test_an_example_may_use_a_modules_private_names():
    write({"A.lean": PRIVATE})
    with Lean(check_timeout=300) as lean:
        (theorem,) = lean.find_sorries("A.lean")
        assert isinstance(lean.check(theorem, ["rfl"]), Proved)
    assert statuses(hier_peft.fill("A.lean", tactics=["rfl"], **QUICK)) == ["proved"]


def test_a_module_is_refused_where_lean_cannot_tell_its_axioms(monkeypatch):
    write({"A.lean": f"/- A licence. -/\n{PRIVATE}"})
    monkeypatch.setattr("hier_peft.lean.toolchain.versions.FIRST_WITH_AXIOMS_IN_MODULES", (4, 99))
    for run in (hier_peft.fill, hier_peft.prove_all):
        with pytest.raises(UnsupportedLeanError, match=r"A.lean is a `module`, in which Lean 4.\d+ cannot tell"):
            run("A.lean", tactics=["rfl"], **QUICK)
    assert not Path("run/results.jsonl").exists()


# Whether each is an error depends on one of `OPTIONS`.
COMMANDS = [
    "theorem deep{n} : ∀ n, n < 200 → n ≤ n * n := by decide",
    "theorem free{n} (xs : List α) : xs = xs := by rfl",
    "theorem long{n} (xs : List Elem) : xs = xs := by rfl",
    "def unused{n} (a b : Nat) := a",
    "theorem spare{n} (a : Nat) : a + 0 = a := by simp [Nat.mul_comm]",
    "example : Nat := old",
    "theorem wrong{n} : 1 = 2 := by rfl",
    "example : 1 = 1 := by rfl",
]
OPTIONS = {
    "maxRecDepth": 20000,
    "autoImplicit": False,
    "relaxedAutoImplicit": False,
    "warningAsError": True,
    "linter.unusedVariables": False,
    "linter.deprecated": False,
    "weak.nobody.declares": 3,
}


def draw_lakefile(draw, name, requires):
    def settings():
        places = {"leanOptions": {}, "moreLeanArgs": {}, "weakLeanArgs": {}}
        for option in draw.sample(list(OPTIONS), draw.randint(1, 4)):
            value = OPTIONS[option]
            # Now and then the opposite, so that it matters which place wins.
            places[draw.choice(list(places))][option] = (
                not value if isinstance(value, bool) and draw.random() < 0.2 else value
            )
        return places.pop("leanOptions"), {
            key: json.dumps([f"-D{option}={json.dumps(value)}" for option, value in given.items()])
            for key, given in places.items()
        }

    def toml(options, arguments):
        table = ", ".join(f"{option} = {json.dumps(value)}" for option, value in options.items())
        return f"leanOptions = {{ {table} }}\n" + "".join(f"{key} = {given}\n" for key, given in arguments.items())

    def lean(options, arguments):
        typed = {bool: "{}", int: ".ofNat {}"}
        pairs = ", ".join(
            f"⟨`{option}, {typed[type(value)].format(json.dumps(value))}⟩" for option, value in options.items()
        )
        return f"  leanOptions := #[{pairs}]\n" + "".join(f"  {key} := #{given}\n" for key, given in arguments.items())

    if draw.random() < 0.5:
        needs = "".join(f'[[require]]\nname = "{one}"\npath = "{one}"\n' for one in requires)
        text = f'name = "{name}"\n{toml(*settings())}{needs}[[lean_lib]]\nname = "{name}"\n{toml(*settings())}'
        return "lakefile.toml", text
    needs = "".join(f'require {one} from "{one}"\n' for one in requires)
    return "lakefile.lean", (
        f"import Lake\nopen Lake DSL\npackage {name} where\n{lean(*settings())}{needs}"
        f"lean_lib {name} where\n{lean(*settings())}"
    )


@pytest.mark.parametrize("seed", range(3))
def test_drawn_projects_have_the_errors_that_lake_reports(seed):
    draw = random.Random(seed)
    base = 'module\n@[deprecated Nat.zero (since := "then")] public def old := 0\n'
    files = {"Dep/Dep/Base.lean": base}
    for name, folder, requires in (("App", ".", ["Dep"]), ("Dep", "Dep", [])):
        lakefile, text = draw_lakefile(draw, name, requires)
        header = draw.choice(["import Dep.Base\n", "module\npublic import Dep.Base\npublic section\n"])
        commands = [command.format(n=n) for n, command in enumerate(draw.sample(COMMANDS, len(COMMANDS)))]
        files |= {f"{folder}/{lakefile}": text, f"{folder}/{name}/Drawn.lean": header + "\n".join(commands) + "\n"}
    write(files)
    said = lake("build", "+App.Drawn", "+Dep.Drawn", check=False)
    expected = set(re.findall(r"^error: (?:\./)*(?:Dep/)?(\w+)/Drawn.lean:(\d+):\d+: (.*)", said, re.MULTILINE))
    assert {library for library, _, _ in expected} == {"App", "Dep"}, said

    errors = hier_peft.extract(["Dep/Dep/Drawn.lean", "App/Drawn.lean"], output="steps.jsonl", workers=1).errors
    found = (re.match(r"(?:Dep/)?(\w+)/Drawn.lean, line (\d+): (.*)", one) for some in errors.values() for one in some)
    assert {error.groups() for error in found} == expected
