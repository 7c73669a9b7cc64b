import pytest

from hier_peft.lean import Lean, find_toolchain


@pytest.fixture(scope="session")
def toolchain():
    # Without Lean this raises, so the tests fail instead of being skipped.
    return find_toolchain()


@pytest.fixture(scope="module")
def lean(toolchain):
    """Limits that do not bind on a busy machine. Tests of a limit pass their own.

    Headers may define tactics here, and proofs and answers must be refused all the same.
    """
    with Lean(toolchain, tactic_timeout=300, check_timeout=300, trust_remote_code=True) as lean:
        yield lean
