import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from hier_peft import HierarchyConfig, analyze, compare, token_levels
from hier_peft.cli import main
from hier_peft.study.analysis.findings import verdict
from hier_peft.study.analysis.results import Analysis
from hier_peft.study.analysis.statistics import flow_shares, measure_attention
from tests.attention.test_exactness import LargestTensor
from tests.regularizer.setups import ROWS, TOKENIZER, dense_losses
from tests.tiny import make_model, make_steps

SCRIPT = "<script>alert('$x$')</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def assert_self_contained(self, images):
        assert not self.tags & {"script", "link", "iframe"}
        assert [address[:19] for address in self.addresses] == ["data:image/svg+xml;"] * images


@pytest.mark.filterwarnings("ignore:.*attention interface")
@pytest.mark.parametrize(("model_type", "attention"), [("llama", "sdpa"), ("gpt_neox", "sdpa"), ("bloom", "eager")])
def test_it_matches_eager_attention_maps(model_type, attention):
    examples = [(row["input_ids"], token_levels(row["input_ids"], TOKENIZER)) for row in ROWS[:4]]
    measured = measure_attention(make_model(model_type, attention), examples, HierarchyConfig())
    eager, expected = make_model(model_type, "eager"), np.zeros((4, 4, 5, 5))
    for token_ids, levels in examples:
        maps = torch.cat(eager(torch.tensor([token_ids]), output_attentions=True).attentions).detach().numpy()
        for query, key in np.ndindex(len(levels), len(levels)):
            expected[:, :, levels[query], levels[key]] += maps[:, :, query, key]
    expected /= sum(len(levels) for _, levels in examples)
    np.testing.assert_allclose(measured["mass"], expected.mean(1), atol=1e-6)
    np.testing.assert_allclose(measured["limited_by_head"], np.triu(expected, 1).sum((2, 3)), atol=1e-6)
    constrained = expected[:3].mean((0, 1))
    destinations = [*np.tril(constrained).sum(0), np.triu(constrained, 1).sum()]
    assert list(measured["destinations"].values()) == pytest.approx(destinations, abs=1e-6)
    assert measured["flow_loss"] == pytest.approx(dense_losses(eager, ROWS[:4])[1].item(), rel=1e-5)
    assert measured["shares"]["free"]["type"] == pytest.approx(flow_shares(expected[3].mean(0))["type"], abs=1e-6)


def test_shares_count_a_level_as_query_and_as_key():
    mass = np.zeros((5, 5))
    mass[3, 0], mass[4, 3], mass[3, 3], mass[3, 4], mass[2, 3] = 1, 2, 3, 1.5, 2.5
    shares = flow_shares(mass)
    assert shares["instance"] == pytest.approx({"guided": 0.3, "unrestricted": 0.3, "limited": 0.4})
    assert shares["case"] is None


def test_memory_is_linear():
    model, length = make_model(), 2048
    with LargestTensor() as largest:
        measure_attention(model, [([5] * length, [4, 2] * (length // 2))], HierarchyConfig())
    assert 0 < largest.elements < length * length / 10


def test_the_command_and_its_report(tmp_path, run_recipe, tiny_base, capsys):
    run_recipe("lora", tmp_path / "ours", "--max_steps", 20, "--learning_rate", 1e-2, "--hierarchy_weight", "auto")
    steps = [{**step, "theorem": SCRIPT, "state": f"{step['state']} {SCRIPT}"} for step in make_steps(6, seed=3)]
    (tmp_path / "steps.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))

    def analyze(*flags):
        capsys.readouterr()
        inputs = ("--model", tmp_path / "ours", "--baseline", tiny_base, "--data", tmp_path / "steps.jsonl")
        with pytest.raises(SystemExit) as ending:
            main(["analyze", *map(str, inputs + flags)])
        assert ending.value.code == 0
        return capsys.readouterr().out

    analysis = json.loads(analyze("--json", "--plots", tmp_path / "svg", "--plot-format", "svg"))
    assert np.sum(analysis["mass"], axis=(1, 2)) == pytest.approx([1] * 4)
    assert analysis["flow_loss"] < analysis["baseline"]["flow_loss"]
    assert [ElementTree.parse(path).getroot().tag[-3:] for path in (tmp_path / "svg").iterdir()] == ["svg"] * 5

    table = analyze("--report", tmp_path / "report.html", "--plots", tmp_path / "png")
    assert f"{analysis['baseline']['flow_loss']:.5f} → {analysis['flow_loss']:.5f}" in " ".join(table.split())
    assert [path.read_bytes()[1:4] for path in (tmp_path / "png").iterdir()] == [b"PNG"] * 5
    page = Page(tmp_path / "report.html")
    page.assert_self_contained(images=4)
    assert page.text.count(SCRIPT) == 2
    opening = " ".join(page.text.partition("Levels run")[0].split())
    for words in (
        "steps.jsonl",
        "λ = auto, L = 4, linear α",
        "saved without the flow loss",
        f"on {tiny_base}",
        analysis["verdict"],
    ):
        assert words in opening
    assert f"{analysis['lm_loss']:.3f}{analysis['flow_loss']:.5f}" in opening
    assert analysis["attention_went"] in page.text


def test_the_lm_loss_is_the_trainers(tmp_path, run_recipe, steps_file):
    flags = ["--max_steps", 1, "--eval_data", steps_file, "--train_on_held_out", "--per_device_eval_batch_size", 80]
    metrics = run_recipe("lora", tmp_path, *flags)
    analysis = analyze(tmp_path, steps_file)
    assert analysis.keys() == Analysis.__annotations__.keys()
    assert analysis["lm_loss"] == pytest.approx(metrics["eval_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("lm_losses", "flow_loss", "words"),
    [
        ((2.0, 2.1), 0.1, ["90.0% less", "2.000 to 2.100", "+5.0%"]),
        ((0.001, 0.003), 0.9, ["little difference"]),
        ((0.001, 0.003), 2.0, ["no less", "0.00100 to 0.00300", "+0.00200"]),
    ],
)
def test_the_verdict(lm_losses, flow_loss, words):
    ours = {"limited_examples": 1, "lm_loss": lm_losses[1], "flow_loss": flow_loss}
    said = verdict(ours, {"lm_loss": lm_losses[0], "flow_loss": 1.0})
    assert [fact for fact in words if fact not in said] == []
    assert "cannot show" in verdict(ours | {"limited_examples": 0}, None)


@pytest.mark.parametrize(("ours", "figures"), [({}, 1), ({"a": ["rfl"], SCRIPT: [SCRIPT, "omega"]}, 2)])
def test_the_comparison_report(tmp_path, ours, figures):
    for side, proofs in (("base", {"a": ["skip", "skip", "rfl"]}), ("ours", ours)):
        rows = [{"name": name, "proved": name in proofs, "proof": proofs.get(name, [])} for name in ("a", SCRIPT)]
        (tmp_path / side).write_text("".join(json.dumps(row) + "\n" for row in rows))
    compare(tmp_path / "base", tmp_path / "ours", report=tmp_path / "report.html", plots=tmp_path)
    page = Page(tmp_path / "report.html")
    page.assert_self_contained(images=figures)
    assert (f"{SCRIPT}{SCRIPT}\nomega" if ours else "askip\nskip\nrfl") in page.text
    assert len(list(tmp_path.glob("*.png"))) == figures
