"""Privacy, revisions and tokens, through the real hub client against a stand-in."""

import json
import shutil

import pytest

from tests.launching import run_python
from tests.serving import QuietHandler, hub_handler, serving

SCRIPT = """
import json, sys, torch, hier_peft
old, checkpoint, steps, base, crowded = sys.argv[1:]
said = {}

def attempt(name, action):
    try:
        said[name] = action()
    except hier_peft.HierPeftError as error:
        said[name] = str(error)

def is_the_old_one(*arguments, **options):
    prover, prompt = hier_peft.load_prover(*arguments, **options), torch.tensor([[5, 6, 7]])
    return [prover.config.weight, torch.equal(prover.model(prompt).logits, expected.model(prompt).logits)]

expected = hier_peft.load_prover(old, base_model="me/base")
attempt("public", lambda: hier_peft.push_folder(checkpoint, "me/public", private=True, token="hf_a"))
flags = {"push_to_hub": True, "hub_model_id": "me/public", "hub_private_repo": True, "max_steps": 1, "use_cpu": True}
attempt("recipe", lambda: str(hier_peft.train("lora", model="me/base", train_data=steps, output=old + "-2", **flags)))
attempt("private", lambda: hier_peft.push_folder(checkpoint, "me/new", private=True, token="hf_a"))
attempt("revision", lambda: is_the_old_one("me/adapter", revision="old"))
attempt("token", lambda: is_the_old_one("me/secret", token="hf_a"))
attempt("base's own", lambda: is_the_old_one("me/pinned"))
attempt("base's only", lambda: is_the_old_one("me/on-branch", revision="kept"))
flags = {"push_to_hub": True, "hub_model_id": "me/crowded", "max_steps": 2, "save_steps": 1}
hier_peft.train("lora", crowded + "/run.yaml", model=base, train_data=crowded + "/mine.jsonl", output=crowded, **flags)
hier_peft.push_folder(crowded, "me/folder")
hier_peft.push_folder(hier_peft.merge_adapter(crowded, crowded + "-merged"), "me/merged")
attempt("no base", lambda: hier_peft.load_prover("me/folder"))
attempt("named base", lambda: hier_peft.load_prover("me/folder", base_model=base).config.weight)
attempt("merged", lambda: hier_peft.load_prover("me/merged").config.weight)
print(json.dumps(said))
"""
OWN_FILES = {
    "run.yaml": "hub_token: hf_PRIVATE\nuse_cpu: true\n",
    **dict.fromkeys(["notes.md", "id_rsa", "results.json", "mine.safetensors", "train.py", "logs/a.txt"], "PRIVATE"),
}
OPTIMIZER_STATE = ["optimizer.bin", "optimizer_1.bin", "optimizer.safetensors", "__0_0.distcp", "random_states_0.pkl"]


def files_of(folder, **adapter_settings):
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    if adapter_settings:
        files["adapter_config.json"] = json.dumps(json.loads(files["adapter_config.json"]) | adapter_settings).encode()
    return files


@pytest.fixture(scope="module")
def hub(tmp_path_factory, tiny_base, run_recipe, steps_file):
    """What a script that uses the hub found, and the repositories afterwards."""
    folder = tmp_path_factory.mktemp("hub")
    for name, weight in (("old", 3), ("new", 5)):
        flags = ("--max_steps", 2, "--learning_rate", weight / 100, "--eval_fraction", 0, "--hierarchy_weight", weight)
        run_recipe("lora", folder / name, *flags)
    checkpoint = shutil.copytree(folder / "old/checkpoint-2", folder / "sharded")
    for name in OPTIMIZER_STATE:
        (checkpoint / name).write_bytes(b"state")
    crowded = folder / "crowded"
    (crowded / "logs").mkdir(parents=True)
    for name, text in (OWN_FILES | {"mine.jsonl": steps_file.read_text().replace('": "t', '": "PRIVATE')}).items():
        (crowded / name).write_text(text)
    old = files_of(folder / "old", base_model_name_or_path="me/base")
    repositories = {
        "me/base": files_of(tiny_base),
        "me/moved": {},
        "me/moved@kept": files_of(tiny_base),
        "me/public": {},
        "me/folder": {"base_quantization.json": b"{}"},  # From an earlier push, of a QLoRA adapter.
        "me/adapter": files_of(folder / "new", base_model_name_or_path="me/base"),
        "me/adapter@old": old,
        "me/secret": old,
        "me/pinned": files_of(folder / "old", base_model_name_or_path="me/moved", revision="kept"),
        "me/on-branch": files_of(folder / "old", base_model_name_or_path="me/moved"),
    }
    with serving(hub_handler(repositories, tokens={"me/secret": "hf_a"})) as address:
        settings = {"HF_ENDPOINT": address, "HF_HOME": str(folder / "home"), "HF_TOKEN": "", "HF_HUB_DISABLE_XET": "1"}
        arguments = (folder / "old", checkpoint, steps_file, tiny_base, crowded)
        said = run_python("-c", SCRIPT, *arguments, **settings, HF_HUB_DISABLE_TELEMETRY="1")
    return json.loads(said.splitlines()[-1]) | {"printed": said}, repositories


@pytest.mark.parametrize("name", ["me/crowded", "me/folder", "me/merged"])
def test_a_push_holds_the_model_and_nothing_else(hub, tmp_path_factory, name):
    said, files = hub[0], hub[1][name]
    own = ["config.json", "generation_config.json", "model.safetensors"]
    own = own if name == "me/merged" else ["adapter_config.json", "adapter_model.safetensors"]
    shared = ["README.md", "hierarchy_config.json", "seen_theorems.json", "tokenizer.json", "tokenizer_config.json"]
    assert sorted(files) == sorted(own + shared)
    assert f"to {name}: {', '.join(sorted(files))}." in said["printed"]
    for secret in ("PRIVATE", str(tmp_path_factory.getbasetemp())):
        assert [path for path, content in files.items() if secret.encode() in content] == []


def test_an_adapter_on_a_local_base_says_that_the_base_must_be_named(hub):
    said, card = hub[0], hub[1]["me/folder"]["README.md"].decode()
    assert "must be named" in card
    assert 'config.base_model_name_or_path = "' in card
    assert 'PeftModel.from_pretrained(base, "me/folder")' in card
    assert "--base-model" in said["no base"]
    assert (said["named base"], said["merged"]) == ("auto", "auto")
    assert "checkpoint-1 to me/crowded" in said["printed"]


def test_a_revision_that_the_adapter_lacks_is_an_error(hub):
    assert "kept" in hub[0]["base's only"]


def test_a_private_push_refuses_a_public_repository(hub):
    said, repositories = hub
    assert repositories["me/public"] == {}
    assert "is public" in said["public"]
    assert "is public" in said["recipe"]


def test_no_optimizer_state_is_uploaded(hub):
    uploaded = hub[1]["me/new"]
    assert "adapter_model.safetensors" in uploaded
    assert not uploaded.keys() & {*OPTIMIZER_STATE, "optimizer.pt"}


@pytest.mark.parametrize("case", ["revision", "token", "base's own"])
def test_a_revision_and_a_token_reach_the_repository_that_they_are_for(hub, case):
    assert hub[0][case] == [3, True]


def test_a_download_names_us(tmp_path, monkeypatch, run_recipe, steps_file):
    agents = []

    class Host(QuietHandler):
        def do_GET(self):
            agents.append(self.headers["User-Agent"])
            self.reply(200, steps_file.read_bytes())

    monkeypatch.setattr("hier_peft.common.user_files.download.assets_cache", lambda: tmp_path)
    with serving(Host) as address:
        run_recipe("lora", tmp_path / "run", "--train_data", f"{address}/steps.jsonl", "--max_steps", 1)
    assert [agent.partition("/")[0] for agent in agents] == ["hier_peft"]
