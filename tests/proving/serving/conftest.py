import pytest


@pytest.fixture(scope="session")
def prover_folder(run_recipe, tmp_path_factory):
    """A tiny model that has learnt the three tactics of the made-up steps."""
    folder = tmp_path_factory.mktemp("prover")
    run_recipe("pythia_full", folder, "--max_steps", 80, "--learning_rate", 1e-2, "--total_batch_size", 4)
    return folder
