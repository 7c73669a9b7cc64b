"""The slim install, and the rules on imports that keep the plug-in and the prover apart."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hier_peft.cli import COMMANDS, main
from hier_peft.common.errors import WHAT_TO_INSTALL, needing_libraries
from tests import serving as loopback
from tests.conftest import ROOT
from tests.launching import run_python
from tests.proving.tactics.serving import completions, serving

FULL, SLIM = (tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "slim"))
THE_REST = '"hier-peft-slim[full]"'
STATEMENT = "theorem double (n : Nat) : 2 * n = n + n := by"


def test_the_two_projects_differ_only_in_what_they_install():
    full, slim = FULL["project"], SLIM["project"]
    extras = dict(slim["optional-dependencies"])
    assert sorted(slim["dependencies"] + extras.pop("full")) == sorted(full["dependencies"])
    assert extras.items() <= full["optional-dependencies"].items()
    differing = {key for key in full | slim if full.get(key) != slim.get(key)}
    assert differing == {"name", "description", "dependencies", "optional-dependencies"}
    assert SLIM["build-system"] == FULL["build-system"]
    assert (ROOT / "slim/LICENSE").read_text() == (ROOT / "LICENSE").read_text()  # An sdist would keep a link as one.


def test_every_library_that_may_be_missing_has_its_advice():
    extras = FULL["project"]["optional-dependencies"] | SLIM["project"]["optional-dependencies"]
    optional = {canonicalize_name(Requirement(line).name) for name in extras.keys() - {"dev"} for line in extras[name]}
    distributions = metadata.packages_distributions()
    assert {canonicalize_name(distributions[module][0]) for module in WHAT_TO_INSTALL} == optional


def test_a_mistaken_import_is_not_blamed_on_the_install():
    with pytest.raises(ModuleNotFoundError), needing_libraries("This"):
        import hier_peft.no_such_module  # noqa: F401


def build(project, target, folder):
    run_python("-m", "hatchling", "build", "--target", target, "--directory", folder, cwd=project, fresh=True)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the sdist, away from the checkout."""
    folder = tmp_path_factory.mktemp("slim")
    with tarfile.open(build(ROOT / "slim", "sdist", folder / "sdist")) as sdist:
        assert all(member.isfile() for member in sdist)
        sdist.extractall(folder / "source", filter="data")
    return build(next((folder / "source").iterdir()), "wheel", folder / "wheel")


def test_both_wheels_hold_the_same_code(wheel, tmp_path):
    def code(path):
        with zipfile.ZipFile(path) as archive:
            return {file.filename: file.CRC for file in archive.infolist() if ".dist-info/" not in file.filename}

    assert code(wheel) == code(build(ROOT, "wheel", tmp_path))


def with_their_dependencies(lines):
    found, waiting = {}, [Requirement(line) for line in lines]
    while waiting:
        required = waiting.pop()
        found[required.name] = metadata.distribution(required.name)
        for further in map(Requirement, found[required.name].requires or ()):
            is_needed = not further.marker or any(further.marker.evaluate({"extra": e}) for e in ("", *required.extras))
            if is_needed and further.name not in found:
                waiting.append(further)
    return found.values()


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """Of an environment that has the slim wheel, links to the libraries that it asks for, and nothing else."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    site = folder / sysconfig.get_path("purelib", "venv", {"base": "."})
    shutil.unpack_archive(wheel, site, "zip")
    for library in with_their_dependencies(SLIM["project"]["dependencies"]):
        for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(library.locate_file(name))
    return folder / "bin" / "python"


@pytest.fixture
def slim(python, tmp_path, monkeypatch):
    """Runs the slim Python in a folder with a few inputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    rows = [{"formal_statement": STATEMENT, "answer": "omega"}]
    rows += [{"formal_statement": "theorem wrong (n : Nat) : n = 1 := by", "answer": "omega"}]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "tactics.txt").write_text("omega\n")
    (tmp_path / "rows.parquet").write_bytes(b"PAR1")

    def run(*arguments, status=0):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        done = subprocess.run([python, *arguments], env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr[-3000:]
        return done

    return run


def summary_of(slim, *words):
    return json.loads(slim("-m", "hier_peft", *words, "--json").stdout)


@pytest.mark.lean
def test_it_fills_and_extracts(slim, tmp_path):
    (tmp_path / "Hole.lean").write_text(f"{STATEMENT}\n  sorry\n")
    assert summary_of(slim, "fill", "Hole.lean", "--write", "--workers", "1")["holes"][0]["status"] == "proved"
    assert summary_of(slim, "extract", "Hole.lean", "--output", "steps.jsonl")["theorems"] == 1


@pytest.mark.lean
def test_it_checks_answers_from_a_url(slim, tmp_path):
    with loopback.serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        summary = summary_of(slim, "check", f"{url}/rows.jsonl", "--output", "checked", "--workers", "1")
    assert (summary["proved"], summary["theorems"]) == (1, 2)


@pytest.mark.lean
def test_it_searches_with_a_server_and_the_full_install_resumes_the_run(slim, capsys):
    with serving(lambda body: completions("omega")) as (url, requests):
        words = ["prove", "--theorems", "rows.jsonl", "--output", "run", "--workers", "1", "--samples", "1"]
        words += ["--server", f"{url}/v1", "--model", "served", "--prompt-format", "llmstep"]
        summary = summary_of(slim, *words)
        requests.clear()
        with pytest.raises(SystemExit, match="0"):
            main([*words, "--json"])
    assert (summary["proved"], summary["theorems"]) == (1, 2)
    assert (json.loads(capsys.readouterr().out), requests) == (summary, [])


@pytest.mark.lean
def test_it_resumes_and_compares_a_run_of_the_full_install(slim, capsys):
    words = ["prove", "--theorems", "rows.jsonl", "--tactics", "tactics.txt", "--output", "run", "--workers", "1"]
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--json"])
    assert summary_of(slim, *words) == json.loads(capsys.readouterr().out)
    assert "Both prove the same theorems" in slim("-m", "hier_peft", "compare", "run", "run").stdout


def test_every_command_has_its_help(slim):
    code = f"""
from hier_peft.cli import main
for name in {COMMANDS}:
    try:
        main([name, "--help"])
    except SystemExit as ending:
        assert ending.code == 0, name
"""
    slim("-c", code)


@pytest.mark.parametrize(
    ("line", "install"),
    [
        ("train lora --train_data rows.jsonl", THE_REST),
        ("merge adapter merged", THE_REST),
        ("inspect rows.jsonl", THE_REST),
        ("study study.yaml --output run", THE_REST),
        ("install-lean", "py-rattler"),
        ("serve --lookup", "fastapi uvicorn"),
        ("compare one two --plots figures", "matplotlib"),
        ("prove --theorems rows.jsonl --output run --model owner/name", THE_REST),
        pytest.param("check rows.parquet --output run", "pyarrow", marks=pytest.mark.lean),
        pytest.param("check owner/name --output run", THE_REST, marks=pytest.mark.lean),
    ],
)
def test_a_command_that_needs_more_says_what_to_install(slim, line, install, monkeypatch):
    if line == "install-lean":
        monkeypatch.setenv("PATH", "")  # Or it would find a Lean of the user's own.
    (said,) = slim("-m", "hier_peft", *line.split(), status=2).stderr.splitlines()
    assert said.startswith("error: ")
    assert said.endswith(f"pip install {install}")


def test_the_demos_processes_say_so_too(slim):
    said = slim("-m", "hier_peft", "demo", "--data", "rows.jsonl", status=2).stderr
    assert "Traceback" not in said
    assert said.rstrip().endswith(f"pip install {THE_REST}")


def test_a_function_that_needs_more_says_what_to_install(slim, tmp_path):
    (tmp_path / "mixed").mkdir()
    (tmp_path / "mixed/train.jsonl").write_text('{"state": "⊢ True", "tactic": "trivial"}\n')
    shutil.copy("rows.parquet", "mixed/more.parquet")  # Its rows may name the split, so it must not be passed over.
    calls = {
        "hier_peft.add_hierarchy_loss": THE_REST,
        "hier_peft.HierarchyConfig.from_pretrained('owner/name')": THE_REST,
        "hier_peft.data.load_tokenizer('owner/name')": THE_REST,
        "hier_peft.prove('', 'served', server=SERVER, prompt_format='chat')": THE_REST,
        "hier_peft.analyze('model', 'rows.jsonl')": THE_REST,
        "list(hier_peft.data.read_examples('mixed'))": "pyarrow",
    }
    code = f"""
import sys, hier_peft.data
SERVER = sys.argv[1]
for call in {list(calls)}:
    try:
        eval(call)
    except hier_peft.HierPeftError as error:
        print(str(error).rpartition("pip install ")[2])
"""
    with serving(lambda body: completions("omega")) as (url, _):
        assert slim("-c", code, url).stdout.splitlines() == list(calls.values())


def test_the_plug_in_imports_nothing_of_the_prover():
    # transformers has imported `datasets` for itself. An import of ours would now fail.
    code = "import sys, hier_peft as h; sys.modules['datasets'] = None; h.add_hierarchy_loss; print(*sys.modules)"
    imported = set(re.findall(r"\bhier_peft\.([\w.]+)", run_python("-c", code)))
    folders = {name.partition(".")[0] for name in imported}
    assert folders == {"common", "taggers", "attention", "data", "models", "regularizer"}
    assert not imported & {"models.loading", "models.prover", "models.sharing", "data.reading", "common.settings"}


@pytest.mark.lean
def test_the_prover_imports_no_torch_where_it_is_installed():
    code = f"""
import sys, hier_peft
hier_peft.fill, hier_peft.check, hier_peft.extract, hier_peft.prove_all, hier_peft.LeanReward, hier_peft.serve
assert hier_peft.prove({STATEMENT!r}, lookup=True, automation=True).proved
print(*sys.modules)
"""
    assert not set(run_python("-c", code, fresh=True).split()) & WHAT_TO_INSTALL.keys()
