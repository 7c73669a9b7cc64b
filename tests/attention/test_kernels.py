"""Which kernels SDPA may choose from in each call. A CPU has the same switches as a GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel

from hier_peft import FlowLoss, load_prover
from hier_peft.proving import Request
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.tactics.local import LocalGenerator
from tests.tiny import make_batch, make_model, make_tokenizer, model_inputs

SWITCHES = {
    SDPBackend.CUDNN_ATTENTION: cuda.cudnn_sdp_enabled,
    SDPBackend.FLASH_ATTENTION: cuda.flash_sdp_enabled,
    SDPBackend.EFFICIENT_ATTENTION: cuda.mem_efficient_sdp_enabled,
    SDPBackend.MATH: cuda.math_sdp_enabled,
}
CUDNN, FLASH, EFFICIENT, MATH = SWITCHES
ALL = set(SWITCHES)
STATE = "p : Prop\nhp : p\n⊢ p"


def enabled():
    return {backend for backend, is_on in SWITCHES.items() if is_on()}


@pytest.fixture
def calls(monkeypatch):
    """For each call of SDPA, whether its values are marks, and the kernels that are enabled."""
    seen, attend = [], torch.nn.functional.scaled_dot_product_attention

    @torch.compiler.disable
    def noting(query, key, value, **options):
        seen.append((bool(((value == 0) | (value == 1)).all()), enabled()))
        return attend(query, key, value, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting)
    return seen


def take_step(model, calls, forward=None):
    """The kernels of the model's own calls, and those of the second calls."""
    flow_loss, batch = FlowLoss(model), make_batch(sparse=True)
    flow_loss.check_trainable()
    calls.clear()
    with flow_loss.record(batch) as flow:
        loss = (model if forward is None else forward)(**model_inputs(batch)).loss
    (loss + flow.mean).backward()
    return ([kernels for is_marks, kernels in calls if is_marks == wanted] for wanted in (False, True))


def generate(model, decoding="sample"):
    request = Request(STATE, 3, 0, SearchSettings(decoding=decoding, max_new_tokens=3))
    return LocalGenerator(model, make_tokenizer(), "llmstep").generate(request)


@pytest.mark.parametrize("reentrant", [None, False, True], ids=["kept", "checkpointed", "reentrant"])
def test_only_the_second_call_is_kept_off_cudnn(calls, reentrant):
    model, passes = make_model().train(), 1 if reentrant is None else 2
    if reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    own, second = take_step(model, calls)
    assert own == [ALL] * 4 * passes
    assert second == [ALL - {CUDNN}] * 3 * passes
    assert enabled() == ALL


def test_a_compiled_model_keeps_its_own_kernels(calls):
    model = make_model()
    own, second = take_step(model, calls, torch.compile(model, backend="eager"))
    torch.compiler.reset()
    assert (own, second) == ([ALL] * 4, [ALL - {CUDNN}] * 3)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({CUDNN, MATH}, {MATH}),
        ({CUDNN, FLASH, EFFICIENT}, {FLASH, EFFICIENT}),
        ({FLASH, MATH}, {FLASH, MATH}),
        ({CUDNN, FLASH}, {CUDNN, FLASH}),
    ],
    ids=["no fused kernel", "no math", "no cuDNN", "only cuDNN takes a mask"],
)
def test_the_users_choice_of_kernels_holds(calls, chosen, expected):
    with sdpa_kernel(list(chosen)):
        own, second = take_step(make_model(), calls)
        assert enabled() == chosen
    assert (own, second) == ([chosen] * 4, [expected] * 3)


@pytest.mark.parametrize("window", [None, 8], ids=["tree", "rows"])
@pytest.mark.parametrize("decoding", ["sample", "beam"])
def test_decoding_is_kept_off_cudnn(calls, decoding, window):
    generate(make_model("mistral", sliding_window=window), decoding)
    assert [kernels for _, kernels in calls] == [ALL - {CUDNN}] * 4 * 3
    assert enabled() == ALL


def test_suggesting_is_kept_off_cudnn(calls, tiny_base):
    prover = load_prover(tiny_base, prompt_format="llmstep")
    calls.clear()
    prover.suggest(STATE, 2, 3)
    assert [kernels for _, kernels in calls] == [ALL - {CUDNN}] * 4 * 3
    assert enabled() == ALL


def test_threads_that_overlap_stay_off_cudnn_and_restore_it_though_one_fails(calls):
    failing, lasting = make_model(), make_model()
    first_is_in, second_is_in = threading.Event(), threading.Event()

    def fail_once_both_are_in(*_):
        first_is_in.set()
        assert second_is_in.wait(60)
        raise KeyError

    def go_on_once_the_first_has_left(*_):
        second_is_in.set()
        assert isinstance(first.exception(60), KeyError)

    failing.register_forward_pre_hook(fail_once_both_are_in)
    lasting.register_forward_pre_hook(go_on_once_the_first_has_left)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(generate, failing)
        assert first_is_in.wait(60)
        generate(lasting)
    assert [kernels for _, kernels in calls] == [ALL - {CUDNN}] * 4 * 3
    assert enabled() == ALL
