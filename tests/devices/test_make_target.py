"""`make gpu-check`, as far as a CPU can take it."""

import os
import re
import shutil
import subprocess
import sys

from benchmarks.gpu_check import row_of_tests
from benchmarks.gpu_targets import Findings
from tests.conftest import ROOT, STARTUP
from tests.launching import run_python

NOT_NEEDED = ["datasets", "bitsandbytes", "deepspeed", "trl", "tenacity", "pydantic"]


def verdicts(said):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in said.splitlines() if line.startswith("| ")]
    return {(check, model): verdict for check, model, _, _, verdict in rows[2:]}


def test_it_runs_small_in_a_bare_checkout(tmp_path):
    for folder in ("benchmarks", "hier_peft", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / file, tmp_path)
    hiding = f"import sys; sys.modules.update(dict.fromkeys({NOT_NEEDED}))"
    (tmp_path / "sitecustomize.py").write_text((STARTUP / "sitecustomize.py").read_text() + hiding)
    done = subprocess.run(
        ["make", "gpu-check", f"PYTHON={sys.executable}", "GPU_CHECK=--small"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not (tmp_path / ".venv").exists()
    assert list(verdicts(done.stdout).values()) == ["met"] * 2 + ["not judged"] * 12
    assert (done.stdout.count("  exact: "), "Full fine-tune" in done.stdout) == (4, True)
    assert re.search("3 batches of [23] shapes", done.stdout)
    assert "of the second calls: {'flash_attention_for_cpu': 3}" in done.stdout
    assert done.stdout.count("our kernels: {'flash_attention_for_cpu': 8}") == 4


def test_without_a_gpu_it_says_so_and_fails():
    assert "Nothing was checked" in run_python("-m", "benchmarks.gpu_check", status=2)


def test_what_is_not_done_in_time_fails():
    said = run_python("-m", "benchmarks.gpu_check", "--small", "--seconds", 0, status=1)
    assert set(verdicts(said).values()) == {"NOT MEASURED"}


def test_figures_are_judged_against_the_targets(tmp_path):
    findings = Findings(tmp_path / "findings.json")
    for model, ratio in (("Pythia-2.8B", 1.019), ("Llama-7B", 1.021)):
        findings.add(model, "mathlib time", ratio)
    findings.add("Llama-7B", "second calls", 3)
    rows = Findings.read(findings.path).rows(small=False)
    assert [row[1:] for row in rows if row.verdict != "NOT MEASURED"] == [
        ("Pythia-2.8B", "1.019×", "1.02×", "met"),
        ("Llama-7B", "1.021×", "1.02×", "MISSED"),
        ("Llama-7B", "3", "0", "MISSED"),
    ]


def test_the_tests_count_only_if_some_ran_and_none_failed(tmp_path):
    def verdict(failures=0, errors=0, skipped=0):
        suite = f'<testsuite tests="3" failures="{failures}" errors="{errors}" skipped="{skipped}"/>'
        (tmp_path / "tests.xml").write_text(f"<testsuites>{suite}</testsuites>")
        return row_of_tests(tmp_path / "tests.xml", small=False).verdict

    assert [verdict(skipped=2), verdict(skipped=3)] == ["met", "NOT MEASURED"]
    assert verdict(failures=1) == verdict(errors=1) == "MISSED"
