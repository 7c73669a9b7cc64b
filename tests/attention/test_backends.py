"""FlashAttention and flex. Those marked `gpu` run the real kernels, and skip without a GPU."""

import copy

import pytest
import torch
import transformers.modeling_flash_attention_utils as flash_utils
from accelerate import dispatch_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.utils import is_flash_attn_2_available

from benchmarks.dense import dense_flow, gradients, relative_error
from hier_peft import FlowLoss
from tests.attention.test_exactness import ours, pack, reference, worst_error
from tests.tiny import make_batch, make_model, model_inputs

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def flash_attn_func(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False):
    assert q.shape[-1] == k.shape[-1] == v.shape[-1]
    tensors = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return scaled_dot_product_attention(*tensors, is_causal=causal, scale=softmax_scale, enable_gqa=True).transpose(
        1, 2
    )


def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0, softmax_scale=None, causal=False
):
    assert cu_seqlens_q.dtype == torch.int32
    lengths = cu_seqlens_q.diff().tolist()
    assert max(lengths) == max_seqlen_q == max_seqlen_k
    pieces = zip(*(tensor[None].split(lengths, dim=1) for tensor in (q, k, v)), strict=True)
    return torch.cat([flash_attn_func(*piece, dropout_p, softmax_scale, causal)[0] for piece in pieces])


@pytest.fixture
def flash_model(monkeypatch):
    """transformers' real flash wrapper and masks, over plain PyTorch in place of the two CUDA functions."""
    model = make_model()
    model.config._attn_implementation_internal = "flash_attention_2"
    has_kvcache = hasattr(flash_utils, "_flash_with_kvcache_fn")
    functions = (
        flash_attn_func,
        flash_attn_varlen_func,
        *[None] * has_kvcache,
        flash_utils._pad_input,
        flash_utils._unpad_input,
    )
    monkeypatch.setattr(flash_utils, "_lazy_imports", lambda *args, **kwargs: functions)
    monkeypatch.setattr(flash_utils, "_loaded_implementation", None)
    return model


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("layout", ["full", "right", "left", "packed"])
def test_the_flash_wrapper(flash_model, layout, sparse):
    lengths = (24, 24) if layout == "full" else (24, 17, 9)
    batch = make_batch(lengths, "left" if layout == "left" else "right", sparse=sparse)
    actual = ours(flash_model, pack(batch) if layout == "packed" else batch)
    assert worst_error(actual, reference(make_model(), batch)) < 1e-5


def test_flex_attention_on_a_cpu_where_it_has_no_backward_pass():
    model, batch = make_model(attention="flex_attention", hidden_size=64), make_batch()
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), FlowLoss(model).record(batch) as flow:
        model(**model_inputs(batch))
    assert relative_error(flow.mean, reference(make_model(hidden_size=64), batch)[0]) < 1e-5


class HostReads(TorchDispatchMode):
    """Counts the operations that would make the host wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__.split(".")[0] in ("_local_scalar_dense", "nonzero", "masked_select", "equal")
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_no_layer_waits_for_the_device(attention, sparse):
    model, batch = make_model(attention=attention), make_batch(sparse=sparse)
    with HostReads() as plain:
        model(**model_inputs(batch)).loss.backward()
    flow_loss = FlowLoss(model)
    flow_loss.check_trainable()
    with HostReads() as regularized:
        with flow_loss.record(batch) as flow:
            loss = model(**model_inputs(batch)).loss
        (loss + flow.mean).backward()
    assert regularized.count == plain.count
    with HostReads() as control:
        flow.mean.item()
    assert control.count == 1


def test_a_model_that_accelerate_has_dispatched():
    model, batch = make_model(), make_batch()
    expected = reference(model, batch)
    dispatch_model(model, {name: "cpu" for name, _ in model.named_children()}, force_hooks=True)
    hooked_forward = vars(model.model.layers[0].self_attn)["forward"]
    assert worst_error(ours(model, batch), expected) < 1e-5
    assert vars(model.model.layers[0].self_attn)["forward"] is hooked_forward


@gpu
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("attention", ["sdpa", "flash_attention_2", "flex_attention"])
def test_gpu_kernels_are_no_worse_than_twice_the_dense_formula(attention, dtype, packed):
    if attention == "flash_attention_2" and not is_flash_attn_2_available():
        pytest.skip("needs flash-attn")
    model, batch = make_model(hidden_size=256, initializer_range=0.05), make_batch((200, 150, 90))
    true_flow, _, true_grads = reference(model, batch, weight=30)
    true_grads = {name: grad.cuda() for name, grad in true_grads.items()}
    batch = {key: value.cuda() for key, value in batch.items()}
    dense = copy.deepcopy(model).to("cuda", dtype)
    dense.set_attn_implementation("eager")
    output = dense(**model_inputs(batch), output_attentions=True)
    dense_grads = gradients(output.loss + 30 * dense_flow(output.attentions, batch["hierarchy_levels"]), dense)
    model.to("cuda", dtype).set_attn_implementation(attention)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]):
        flow, _, grads = ours(model, pack(batch) if packed else batch, weight=30)
    assert relative_error(flow.cpu(), true_flow) < 2 * torch.finfo(dtype).eps
    assert relative_error(grads, true_grads) < 2 * relative_error(dense_grads, true_grads)


@gpu
def test_gpu_layers_do_not_synchronise():
    model, batch = make_model(hidden_size=256).cuda(), {key: value.cuda() for key, value in make_batch().items()}
    flow_loss = FlowLoss(model)
    flow_loss.check_trainable()
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda *_: torch.cuda.set_sync_debug_mode("error"))
        layer.register_forward_hook(lambda *_: torch.cuda.set_sync_debug_mode("default"), always_call=True)
    with flow_loss.record(batch) as flow:
        model(**model_inputs(batch))
    assert flow.mean > 0


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_gpu_model_spread_over_two_devices():
    model, batch = make_model(), make_batch()
    true_flow, _, true_grads = reference(model, batch)
    places = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.norm": 1, "lm_head": 1}
    dispatch_model(model, places | {f"model.layers.{index}": index // 2 for index in range(4)})
    flow, _, grads = ours(model, {key: value.cuda() for key, value in batch.items()})
    assert relative_error(flow.cpu(), true_flow) < 1e-4
    assert relative_error({name: grad.cpu() for name, grad in grads.items()}, true_grads) < 1e-4
