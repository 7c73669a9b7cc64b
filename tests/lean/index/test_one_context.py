"""A context gives nothing away, and is the same in training, in a search, in `fill` and in the editor."""

import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import hier_peft
from hier_peft.data import prepare_dataset
from hier_peft.lean import find_toolchain, read_held_out
from hier_peft.lean.index.background import BackgroundReading
from hier_peft.lean.index.cache import Index
from hier_peft.lean.pool import LeanPool, PoolOptions
from hier_peft.proving.serving.project import EditedProject
from hier_peft.proving.tactics.local import LocalGenerator
from hier_peft.proving.tactics.request import Candidate
from tests.data.samples import write_rows
from tests.lean.index.projects import above, build, make_project, numbers
from tests.proving.filling.test_fill import Watched
from tests.proving.serving.test_server import in_process
from tests.tiny import make_model, make_tokenizer

pytestmark = pytest.mark.lean


def rows_of(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@pytest.fixture(scope="module", params=[0, 1])
def project(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    declared = make_project(folder, request.param)
    hier_peft.extract(folder / "P", folder / "steps.jsonl", held_out=0.35, seed=request.param, workers=1)
    steps, held_steps = rows_of(folder / "steps.jsonl"), rows_of(folder / "steps.held_out.jsonl")
    held = numbers(r"thm(\d+)", " ".join(row["theorem"] for row in held_steps))
    return SimpleNamespace(folder=folder, declared=declared, steps=steps, held_steps=held_steps, held=held)


class Replaying(LocalGenerator):
    """It answers with the proof's own tactics, and keeps the tokens that its model would have read."""

    def __init__(self, steps, prompt_format):
        super().__init__(make_model(max_position_embeddings=4096), make_tokenizer(), prompt_format)
        self.tactics = {(row["theorem"], row["position"]): row["tactic"] for row in steps}
        self.prompts, self.contexts = {}, {}

    def generate(self, request):
        key = request.context.name, len(request.context.proof_so_far)
        self.prompts[key], self.contexts[key] = self._prompt_ids(request, 0), request.context.background
        return [Candidate(self.tactics[key], 0.0)]


def test_no_context_has_anything_from_below_from_its_own_proof_or_from_a_held_out_one(project):
    def is_above(number, goal):
        one = project.declared.get(number)  # A dependency's are not among them.
        return one and (one.module in above(goal.module) or (one.module == goal.module and one.place < goal.place))

    met = set()
    for row in project.steps + project.held_steps:
        goal, context = project.declared[int(row["theorem"].removeprefix("thm"))], row["context"]
        shown = {
            "definition": numbers(r"^def fun(\d+)", context),
            "lemma": numbers(r"^theorem thm(\d+)", context),
            "step": numbers(r"(?:mark|^proof of thm)(\d+)", context),
        }
        assert all(is_above(number, goal) for kind in shown.values() for number in kind), row
        assert not shown["step"] & project.held
        assert not any(
            project.declared[n].is_private and project.declared[n].module != goal.module for n in shown["lemma"]
        )
        assert numbers(r"fun(\d+)", row["state"].partition("\n\n")[0]) - {0} <= shown["definition"]
        assert len(context) <= 1500
        assert "doc comment" not in context
        met |= {(kind, project.declared[n].module == goal.module) for kind, own in shown.items() for n in own}
        if shown["definition"] - numbers(r"fun(\d+)", row["state"]):
            met.add("a definition's definition")
    assert project.held
    assert len(met) == 7, "each kind comes from the file and from its imports"


@pytest.mark.parametrize("max_length", [700, 4000])
def test_a_steps_prompt_in_training_is_its_prompt_in_search(project, tmp_path, max_length):
    steps = project.held_steps
    dataset, report = prepare_dataset(steps, make_tokenizer(), "context", max_length)
    (saved_format,) = report.prompt_formats
    trained = [row["input_ids"][: row["labels"].count(-100)] for row in dataset]
    # Each theorem alone, so that nothing but the draw can keep the other held-out proofs away.
    model = Replaying(steps, saved_format)
    theorems = read_held_out(project.folder / "steps.theorems.jsonl")
    for part in (theorems[::2], theorems[1::2]):
        outcome = hier_peft.prove_all(
            part, tmp_path / part[0].name, model=model, k=1, project=project.folder, workers=1
        )
        assert outcome.summaries[0]["proved"] == len(part)
        contexts = {(row["theorem"], row["position"]): row["context"] for row in steps}
        found = rows_of(outcome.output / "found_steps.jsonl")
        assert [row["context"] for row in found] == [contexts[row["theorem"], row["position"]] for row in found]
    assert [model.prompts[row["theorem"], row["position"]] for row in steps] == trained
    is_cut = [row["context"] not in make_tokenizer().decode(ids) for row, ids in zip(steps, trained, strict=True)]
    assert any(is_cut) == (max_length == 700)


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """A project whose last theorem's proof can be replaced, and that theorem's steps with nothing held out."""
    folder = tmp_path_factory.mktemp("edited")
    make_project(folder, 2)
    module = hier_peft.install_tactic(folder).module
    file = folder / "P/Top.lean"
    file.write_text(f"import {module}\n{file.read_text()}")
    build(folder)
    steps = rows_of(hier_peft.extract(file, folder / "top.jsonl").output)
    steps = [row for row in steps if row["theorem"] == steps[-1]["theorem"]]
    text = file.read_text()
    start = text.index(":= ", text.index(f"theorem {steps[0]['theorem']} "))
    return SimpleNamespace(folder=folder, file=file, steps=steps, before=text[:start] + ":= by\n  ")


def test_fill_gives_the_context_of_training(edited, tmp_path):
    edited.file.write_text(edited.before + "sorry\ntheorem below : fun0 1 = 1 := rfl\n")
    model = Replaying(edited.steps, "context")
    outcome = hier_peft.fill(edited.file, model=model, lookup=False, automation=False, k=1, output=tmp_path, workers=1)
    assert outcome.count("proved") == 1
    assert list(model.contexts.values()) == [row["context"] for row in edited.steps]
    assert rows_of(outcome.output)[0]["context"] == edited.steps[0]["context"]


def test_the_editor_gives_it_too_and_runs_only_what_is_saved(edited, tmp_path):
    toolchain, model = find_toolchain(edited.folder), Replaying(edited.steps, "context")
    edited.file.write_text(edited.before + "hier_suggest\n")
    with closing(EditedProject(toolchain, PoolOptions(workers=1))) as project:
        with in_process(model, project=project) as port:
            command = [toolchain.lean, f"-Dweak.hierSuggest.url=http://127.0.0.1:{port}", edited.file]
            said = subprocess.run(command, env=toolchain.environment, capture_output=True, text=True).stdout
        assert "Try this" in said
        assert list(model.contexts.values()) == [edited.steps[0]["context"]]

        written = tmp_path / "written"
        unsaved = edited.before.rpartition("theorem")[0] + f'\n#eval IO.FS.writeFile "{written}" ""\n'
        assert project.offer(str(edited.file), unsaved, edited.steps[0]["state"], []).steps
        shutil.copy(edited.file, tmp_path)
        with pytest.raises(hier_peft.HierPeftError, match="is not in the server's project"):
            project.offer(str(tmp_path / "Top.lean"), unsaved, "⊢ True", [])
    assert not written.exists()


def test_two_suggestions_in_a_saved_file_get_answers_before_any_import_is_indexed(edited, monkeypatch, tmp_path):
    monkeypatch.setattr("hier_peft.lean.index.cache.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(BackgroundReading, "read_imports_of", lambda *_: None)
    toolchain, offers = find_toolchain(edited.folder), []
    source = Watched(["rfl"], lambda request: offers.append(request.situation.offer))
    with (
        closing(EditedProject(toolchain, PoolOptions(workers=1))) as project,
        in_process(source, project=project) as port,
    ):
        header = "".join(line for line in edited.before.splitlines(keepends=True) if line.startswith("import"))
        asks = "example : fun0 1 = fun0 1 := by hier_suggest\n"
        edited.file.write_text(f'{header}set_option hierSuggest.url "http://127.0.0.1:{port}"\n{asks * 2}')
        said = subprocess.run([toolchain.lean, edited.file], env=toolchain.environment, capture_output=True, text=True)
    assert (said.stdout.count("Try this"), [offer.is_whole for offer in offers]) == (2, [False, False])
    assert any("fun0" in lemma.signature for lemma in offers[0].lemmas)


def test_an_edit_has_only_its_own_file_read_again(edited, monkeypatch):
    toolchain, read, files = (
        find_toolchain(edited.folder),
        [],
        [edited.folder / f"P/{name}.lean" for name in ("Base", "Middle")],
    )
    really_read = Index._read
    monkeypatch.setattr(Index, "_read", lambda self, path, *rest: (read.append(path), really_read(self, path, *rest)))
    original = files[0].read_text()
    with LeanPool(toolchain, PoolOptions(workers=1)) as pool:
        first = Index(toolchain, pool).outlines(files)
        assert not read, "extraction has left them in the cache"
        files[0].write_text(original + "theorem added : 1 = 1 := rfl\n")
        try:
            second = Index(toolchain, pool).outlines(files)
        finally:
            files[0].write_text(original)
    assert read == files[:1]
    assert second[1] == first[1]
    assert [lemma.name for lemma in second[0].lemmas] == [*(lemma.name for lemma in first[0].lemmas), "added"]


HELPERS = """def dbl (n : Nat) := n + n
theorem dbl_add (a b : Nat) : dbl (a + b) = dbl a + dbl b := by unfold dbl; omega
theorem secret (a : Nat) : dbl (a + 1) = dbl a + 2 := by simp only [dbl]; omega
"""


def test_a_row_draws_on_its_header_but_not_on_a_held_out_rows_proof(tmp_path):
    statement = "theorem {} (k : Nat) : dbl (k + {}) = dbl k + {} := by"
    rows = [
        {"name": "wanted", "header": HELPERS, "formal_statement": statement.format("wanted", 2, 4), "split": "train"},
        {
            "name": "row 2",
            "header": HELPERS.partition("\n")[0],
            "formal_statement": statement.format("secret", 1, 2),
            "split": "test",
        },
    ]
    data = write_rows(tmp_path / "rows.jsonl", [row | {"formal_proof": "\n  unfold dbl\n  omega"} for row in rows])
    steps = rows_of(hier_peft.extract(data, tmp_path / "steps.jsonl", workers=1).output)
    assert re.findall(r"^proof of (\w+)", steps[0]["context"], re.MULTILINE) == ["dbl_add", "dbl_add"]
    assert steps[0]["context"].startswith("def dbl (n : Nat) := n + n\n")

    model = Replaying(steps, "context")
    hier_peft.prove_all(data, tmp_path / "run", model=model, k=1, workers=1)
    assert [model.contexts[row["theorem"], row["position"]] for row in steps] == [row["context"] for row in steps]
    (result, _) = hier_peft.prove_all(data, tmp_path / "lookup", lookup=True, workers=1).results[0].values()
    assert (result.proof, result.sources) == (["unfold dbl", "omega"], ["lookup", "lookup"])

    plain = rows_of(hier_peft.extract(data, tmp_path / "plain.jsonl", context=False, workers=1).output)
    assert plain == [{key: value for key, value in row.items() if key != "context"} for row in steps]
