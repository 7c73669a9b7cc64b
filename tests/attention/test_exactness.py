"""Value and gradient against the dense formula in fp64."""

import copy

import pytest
import torch
from peft import IA3Config, LoraConfig, PrefixTuningConfig, PromptTuningConfig, get_peft_model
from torch.profiler import profile
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.dense import dense_flow, gradients, relative_error
from hier_peft import FlowLoss, HierarchyWarning, HierPeftError
from tests.tiny import make_batch, make_model, model_inputs

WEIGHT = 3.0


def ours(model, batch, weight=WEIGHT, **settings):
    flow_loss = FlowLoss(model, **settings)
    with flow_loss.record(batch) as flow:
        lm_loss = model(**model_inputs(batch)).loss
    loss = lm_loss + weight * flow.mean
    result = flow.mean.detach(), loss.detach(), gradients(loss, model)
    flow_loss.remove()
    return result


def reference(model, batch, weight=WEIGHT, formula=dense_flow, **settings):
    """Each example alone and unpadded, so that the reference knows nothing of padding."""
    model = copy.deepcopy(model).double().eval()
    model.set_attn_implementation("eager")
    flow = lm_loss = 0
    for row, is_real in enumerate(batch["attention_mask"].bool()):
        token_ids = batch["input_ids"][row, is_real][None]
        output = model(input_ids=token_ids, attention_mask=torch.ones_like(token_ids), output_attentions=True)
        flow = flow + formula(output.attentions, batch["hierarchy_levels"][row, is_real][None], **settings)
        logits = output.logits[0, -token_ids.shape[1] : -1]
        lm_loss = lm_loss + torch.nn.functional.cross_entropy(logits, token_ids[0, 1:], reduction="sum")
    flow = flow / len(batch["input_ids"])
    loss = lm_loss / (batch["labels"] != -100).sum() + weight * flow
    return flow.detach(), loss.detach(), gradients(loss, model)


def worst_error(actual, expected):
    (flow, loss, grads), (true_flow, true_loss, true_grads) = actual, expected
    assert true_flow > 0
    largest = max(grad.norm() for grad in true_grads.values())
    # A gradient that is zero in theory has no relative error.
    errors = [relative_error(grads[name], grad) for name, grad in true_grads.items() if grad.norm() > 1e-7 * largest]
    return max(relative_error(flow, true_flow), relative_error(loss, true_loss), *errors)


@pytest.mark.parametrize("sparse", [False, True], ids=["random", "sparse"])
@pytest.mark.parametrize(("lengths", "side"), [((24, 24), "right"), ((24, 17, 9), "right"), ((24, 17, 9), "left")])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("model_type", ["gpt_neox", "llama"])
def test_loss_and_every_gradient_match_the_dense_formula(model_type, attention, lengths, side, sparse):
    model, batch = make_model(model_type, attention), make_batch(lengths, side, sparse=sparse)
    assert worst_error(ours(model, batch), reference(model, batch)) < 1e-5


@pytest.mark.parametrize("settings", [{"num_layers": 2}, {"num_layers": 3, "schedule": "uniform"}])
def test_other_schedules(settings):
    model, batch = make_model(), make_batch()
    assert worst_error(ours(model, batch, **settings), reference(model, batch, **settings)) < 1e-5


@pytest.mark.parametrize(
    "wrong_formula",
    [
        lambda attentions, levels: dense_flow(attentions, 4 - levels),
        lambda attentions, levels: dense_flow(attentions[1:], levels),
        lambda attentions, levels: dense_flow([attentions[0] * 0, *attentions], levels),
    ],
    ids=["transposed mask", "alpha one layer late", "alpha one layer early"],
)
def test_the_comparison_notices_a_wrong_formula(wrong_formula):
    model, batch = make_model(), make_batch()
    assert worst_error(ours(model, batch), reference(model, batch, formula=wrong_formula)) > 1e-2


def test_a_worked_example():
    model = make_model()
    for layer in model.model.layers:
        torch.nn.init.zeros_(layer.self_attn.q_proj.weight)  # Each query now spreads evenly over what it sees.
    batch = {"input_ids": torch.tensor([[5, 6, 7, 8]]), "hierarchy_levels": torch.tensor([[0, 4, 1, 3]])}
    with FlowLoss(model).record(batch) as flow:
        model(batch["input_ids"])
    assert flow.mean.item() == pytest.approx((0.75 + 0.5 + 0.25) * (1 / 3 + 1 / 4) / 4)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize(("sparse", "calls"), [(False, 4), (True, 4 + 3)], ids=["one wider call", "second call"])
@pytest.mark.parametrize("model_type", ["gpt_neox", "llama"])
def test_the_fused_kernel_runs_and_no_square_matrix_exists(model_type, sparse, calls):
    length = 1024
    model, batch = make_model(model_type), make_batch((length, length), sparse=sparse)
    flow_loss = FlowLoss(model)
    flow_loss.check_trainable()

    def step():
        with flow_loss.record(batch) as flow:
            lm_loss = model(**model_inputs(batch)).loss
        (lm_loss + flow.mean).backward()

    with profile() as profiler:
        step()
    counts = {event.key: event.count for event in profiler.key_averages()}
    assert counts["aten::_scaled_dot_product_flash_attention_for_cpu"] == calls
    assert counts["aten::_scaled_dot_product_flash_attention_for_cpu_backward"] == calls
    assert "aten::_scaled_dot_product_attention_math" not in counts
    with LargestTensor() as largest:
        step()
    assert 0 < largest.elements < length * length


def test_a_batch_without_limited_pairs_costs_no_attention_call():
    model, batch = make_model(), make_batch((12, 12))
    batch["hierarchy_levels"] = batch["hierarchy_levels"].sort().values
    flow_loss = FlowLoss(model)
    flow_loss.check_trainable()
    with profile() as profiler, flow_loss.record(batch) as flow:
        model(**model_inputs(batch))
    assert {e.key: e.count for e in profiler.key_averages()}["aten::scaled_dot_product_attention"] == 4
    assert (flow.mean.item(), flow.examples, flow.limited_examples) == (0, 2, 0)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant, sparse, attention):
    model, batch = make_model(attention=attention).train(), make_batch(sparse=sparse)
    expected = reference(model, batch)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert worst_error(ours(model, batch), expected) < 1e-5


@pytest.mark.parametrize("reentrant", [False, True])
def test_one_backward_pass_through_several_checkpointed_batches(reentrant):
    model = make_model().train()
    batches = [make_batch(seed=1), make_batch((5, 5), seed=2), make_batch((8, 30), seed=3, sparse=True)]
    batches[1]["hierarchy_levels"].fill_(4)
    flow_loss = FlowLoss(model)

    def total():
        loss = 0
        for batch in batches:
            with flow_loss.record(batch) as flow:
                loss = loss + model(**model_inputs(batch)).loss
            loss = loss + WEIGHT * flow.mean
        return gradients(loss, model)

    expected = total()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert relative_error(total(), expected) < 1e-6
    # A plain pass afterwards is not taken for one of ours.
    assert gradients(model(**model_inputs(make_batch((7,)))).loss, model)["lm_head.weight"].norm() > 0


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_reentrant_checkpointing_that_cuts_the_graph_is_an_error():
    model, batch = make_model().train(), make_batch()
    model.gradient_checkpointing_enable({"use_reentrant": True})
    model.disable_input_require_grads()
    model.get_input_embeddings().requires_grad_(False)
    with pytest.raises(HierPeftError, match="enable_input_require_grads"):
        ours(model, batch)


def test_a_side_pass_without_gradients_is_not_counted():
    model, batch = make_model(), make_batch()
    with FlowLoss(model).record(batch) as flow:
        with torch.no_grad():
            model(batch["input_ids"].flip(1))
        model(**model_inputs(batch))
    assert relative_error(flow.mean, reference(make_model(), batch)[0]) < 1e-5


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False),
        LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "k_proj"], use_dora=True, init_lora_weights=False),
        IA3Config(task_type="CAUSAL_LM"),
        PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5),
        PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5),
    ],
    ids=["lora", "dora", "ia3", "prefix", "prompt"],
)
def test_peft_methods(config, sparse):
    model, batch = get_peft_model(make_model(), copy.deepcopy(config)), make_batch(sparse=sparse)
    assert worst_error(ours(model, batch), reference(model, batch)) < 2e-5


@pytest.mark.parametrize(("model_type", "attention"), [("llama", "sdpa"), ("llama", "eager"), ("gpt2", "eager")])
def test_dropout_is_left_to_the_model(model_type, attention):
    """The first layer's input does not depend on attention dropout, so neither may its flow."""
    dropout = {"attention_dropout": 0.5, "attn_pdrop": 0.5, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    model, batch = make_model(model_type, attention, **dropout).train(), make_batch()
    torch.manual_seed(1)
    plain_loss = model(**model_inputs(batch)).loss
    torch.manual_seed(1)
    flow, loss, _ = ours(model, batch, weight=0, num_layers=2)
    assert loss == plain_loss
    assert relative_error(flow, reference(model, batch, num_layers=2)[0]) < 1e-5


@pytest.mark.parametrize("reentrant", [None, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_no_worse_than_twice_the_dense_formula(dtype, reentrant):
    """With a loss scale, as fp16 training has."""
    model, batch, scale = make_model().train(), make_batch(), 1024
    true_flow, _, true_grads = reference(model, batch, weight=30)
    dense = make_model(attention="eager")
    with torch.autocast("cpu", dtype):
        output = dense(**model_inputs(batch), output_attentions=True)
    dense_grads = gradients(
        scale * (output.loss + 30 * dense_flow(output.attentions, batch["hierarchy_levels"])), dense
    )
    if reentrant:
        model.gradient_checkpointing_enable({"use_reentrant": True})
    with torch.autocast("cpu", dtype), FlowLoss(model).record(batch) as flow:
        lm_loss = model(**model_inputs(batch)).loss
    grads = gradients(scale * (lm_loss + 30 * flow.mean), model)
    true_grads = {name: grad * scale for name, grad in true_grads.items()}
    assert flow.mean.dtype == torch.float32
    assert relative_error(flow.mean, true_flow) < 2 * torch.finfo(dtype).eps
    assert relative_error(grads, true_grads) < 2 * relative_error(dense_grads, true_grads)


def test_torch_compile():
    model, batches = make_model(), [make_batch(), make_batch(seed=1, sparse=True)]
    expected = [reference(model, batch) for batch in batches]
    flow_loss, compiled = FlowLoss(model), torch.compile(model, backend="aot_eager")
    for batch, truth in zip(batches, expected, strict=True):
        with flow_loss.record(batch) as flow:
            lm_loss = compiled(**model_inputs(batch)).loss
        loss = lm_loss + WEIGHT * flow.mean
        assert worst_error((flow.mean, loss, gradients(loss, model)), truth) < 1e-5
    # Outside `record` the model is still one graph.
    torch.compiler.reset()
    token_ids = batches[0]["input_ids"]
    whole = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(whole(token_ids).logits, model(token_ids).logits)


def pack(batch):
    is_real = batch["attention_mask"].bool()
    packed = {key: batch[key][is_real][None] for key in ("input_ids", "labels", "hierarchy_levels")}
    return {**packed, "position_ids": (is_real.cumsum(1) - 1)[is_real][None]}


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("sparse", [False, True])
def test_packed_examples_count_one_by_one(sparse, attention):
    model, batch = make_model(attention=attention), make_batch(sparse=sparse)
    assert worst_error(ours(model, pack(batch)), reference(model, batch)) < 1e-5


def test_packed_examples_that_see_each_other_are_refused():
    with pytest.raises(HierPeftError, match="use_cache=False"):
        ours(make_model(use_cache=True), pack(make_batch()))


class HandWrittenAttention(torch.nn.Module):
    """Attention as remote code has it: its own softmax or its own SDPA call, and reentrant checkpointing."""

    def __init__(self, fused):
        super().__init__()
        self.fused, self.qkv = fused, torch.nn.Linear(16, 48)

    def forward(self, hidden):
        query, key, value = self.qkv(hidden).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        scores = (query @ key.mT / 8**0.5).masked_fill(torch.ones(2 * [hidden.shape[1]]).triu(1).bool(), -torch.inf)
        self.weights = (scores - scores.logsumexp(-1, keepdim=True)).exp()
        if self.fused:
            output = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            output = torch.nn.functional.softmax(scores, dim=-1) @ value
        return hidden + output.transpose(1, 2).flatten(2)


class HandWrittenModel(torch.nn.Module):
    checkpointing = False

    def __init__(self, fused):
        super().__init__()
        self.embedding = torch.nn.Embedding(400, 16)
        self.layers = torch.nn.ModuleList(HandWrittenAttention(fused) for _ in range(4))

    def forward(self, input_ids, attention_mask=None):
        hidden = self.embedding(input_ids)
        for layer in self.layers:
            checkpointed = self.checkpointing and self.training
            hidden = (
                torch.utils.checkpoint.checkpoint(layer, hidden, use_reentrant=True) if checkpointed else layer(hidden)
            )
        return hidden.square().mean()


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_models_outside_the_attention_interface(fused, checkpointing):
    torch.manual_seed(0)
    model, batch = HandWrittenModel(fused), make_batch()
    loss = model(batch["input_ids"])
    true_flow = dense_flow([layer.weights for layer in model.layers], batch["hierarchy_levels"])
    expected = gradients(loss + 30 * true_flow, model)
    model.checkpointing = checkpointing
    with pytest.warns(HierarchyWarning, match="HandWrittenModel does not use") as said:
        _, flow_loss = FlowLoss(model), FlowLoss(model)
    with flow_loss.record(batch) as flow:
        loss = model(batch["input_ids"])
    assert len(said) == 1
    assert relative_error(flow.mean, true_flow) < 1e-5
    assert relative_error(gradients(loss + 30 * flow.mean, model), expected) < 1e-5
