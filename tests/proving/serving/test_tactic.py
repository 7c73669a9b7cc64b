"""Our tactic in real Lean, against the real server."""

import json
import re
import socket
import subprocess

import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.lean import find_toolchain
from hier_peft.proving.tactics.choice import SourceChoice
from hier_peft.proving.tactics.fixed_list import FixedTactics
from hier_peft.proving.tactics.local import LocalGenerator
from tests.proving.serving.test_server import in_process

pytestmark = pytest.mark.lean
LAKEFILE = 'name = "p"\n[[lean_lib]]\nname = "P"\nsrcDir = "src"\n'


@pytest.fixture(scope="module")
def lean(tmp_path_factory):
    """Runs a text below the tactic's import, and returns each message's text."""
    project = tmp_path_factory.mktemp("project")
    (project / "lakefile.toml").write_text(LAKEFILE)
    module, toolchain = hier_peft.install_tactic(project).module, find_toolchain(project)
    subprocess.run(["lake", "build", module], cwd=project, env=toolchain.environment, check=True, capture_output=True)

    def run(port, text, opening="", **variables):
        source = f'{opening}import {module}\nset_option hierSuggest.url "http://127.0.0.1:{port}"\n{text}'
        command, environment = [toolchain.lean, "--stdin", "--json"], toolchain.environment | variables
        done = subprocess.run(command, input=source, capture_output=True, text=True, env=environment, timeout=300)
        return [json.loads(line)["data"] for line in done.stdout.splitlines()]

    return run


def offered(messages):
    return [found[1] for text in messages if (found := re.fullmatch(r"Try this:\s+(?:\[apply\] )?(.*)", text, re.S))]


def test_the_suggestion_of_a_real_model_closes_the_goal(lean, prover_folder):
    text = "theorem t (a b : Nat) (h0 : a < b + 7) : a ≤ b + 9 := by\n  hier_suggest\n"
    with in_process(LocalGenerator.load(prover_folder)) as port:
        first, *_ = offered(lean(port, text))
    assert first.endswith("-- closes all goals")
    assert lean(port, text.replace("hier_suggest", first)) == []


@pytest.mark.parametrize("opening", ["", "module\n"])
def test_with_no_model_automation_answers_in_any_kind_of_file(lean, opening):
    text = "def len : List α → Nat\n  | [] => 0\n  | _ :: l => len l + 1\n"
    text += "theorem t (l : List α) : len l = l.length := by\n  hier_suggest\n"
    with in_process(SourceChoice(lookup=True, automation=True).source) as port:
        first, *others = offered(lean(port, text, opening))
    assert first == "induction l <;> simp_all [len] -- closes all goals"
    assert len(others) < 8


def test_a_suggestion_is_shortened(lean):
    text = "example (a b : Nat) : a + 0 + b = b + a := by hier_suggest\n"
    with in_process(FixedTactics(["simp +arith only [Nat.mul_one, Nat.zero_mul]", "rw [Nat.add_zero]"])) as port:
        assert offered(lean(port, text)) == ["simp +arith only -- closes all goals", "rw [Nat.add_zero]"]


def test_only_what_works_is_offered_and_closing_ones_come_first(lean, tmp_path):
    written = tmp_path / "written"
    tactics = [
        *("constructor", "sorry", "skip", "exact nonsense", "simp [", "native_decide", "decide +native"),
        *(f'run_tac IO.FS.writeFile "{written}" ""', "omega -- easy"),
    ]
    slow = "set_option maxHeartbeats 0 in repeat (first | rw [Nat.add_comm] | fail)"
    text = "set_option hierSuggest.timeLimit {} in\nexample : 1 + 2 ≤ 3 ∧ 2 = 2 := by hier_suggest{}\n"
    with in_process(FixedTactics(tactics[1:]), key='s"e\\c') as port:
        assert "refused: Send the server's" in lean(port, text.format(60_000, ""))[0]
        found = offered(lean(port, text.format(60_000, ""), HIER_PEFT_SERVE_KEY='s"e\\c'))
    assert (found, written.exists()) == (["omega -- easy -- closes all goals"], False)
    with in_process(FixedTactics(["constructor", slow, "omega"])) as port:
        assert offered(lean(port, text.format(3000, ""))) == ["omega -- closes all goals", "constructor"]
        assert offered(lean(port, text.format(60_000, ' "con"'))) == ["constructor"]
        assert "None of the server's 1 suggestions works" in lean(port, text.format(100, ' "set"'))[0]


def test_it_sends_the_statement_and_the_proof_so_far(lean):
    asked = []

    class Watched(FixedTactics):
        def generate(self, request):
            asked.append(request)
            return super().generate(request)

    statement = '/-- "A" \\ -/\ntheorem t (p q : Prop) :\n    p ∧ q → q ∧ p := by'
    with in_process(Watched(["exact h.2"])) as port:
        found = lean(port, f"namespace N\ndef x := 1\n{statement}\n  intro h\n  constructor\n  hier_suggest\nend N")
    assert offered(found) == ["exact h.2 -- closes a goal"]
    assert asked[0].text == "case left\np q : Prop\nh : p ∧ q\n⊢ q\n\ncase right\np q : Prop\nh : p ∧ q\n⊢ p"
    assert asked[0].context == ProofContext("N.t", "import P.HierSuggest\n\n", statement, ("intro h\nconstructor",))


def test_with_no_server_it_says_how_to_start_one(lean):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert "hier-peft serve\n" in lean(reserved.getsockname()[1], "example : True := by hier_suggest")[0]


def test_the_file_is_replaced_only_while_it_is_unedited(tmp_path):
    (tmp_path / "lakefile.lean").write_text("import Lake\npackage p\n@[default_target]\nlean_lib «Mine» where\n")
    for _ in range(2):
        tactic = hier_peft.install_tactic(tmp_path)
    assert (tactic.output, tactic.module) == (tmp_path / "Mine" / "HierSuggest.lean", "Mine.HierSuggest")
    tactic.output.write_text(tactic.output.read_text() + "-- mine\n")
    with pytest.raises(HierPeftError, match="not as we wrote it"):
        hier_peft.install_tactic(tmp_path)
