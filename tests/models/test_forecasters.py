import pytest
import torch
import torch.nn.functional as F

from runner.models.ssd import ssd
from runner.models.tft import EMBEDDING, GRID, Attention, VariableSelection, to_levels
from runner.train.registry import build
from tests.learning import BASIC, small


def shaken(network):
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in network.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    return network.double().eval()


def network_of(name):
    model = small(name)
    return shaken(build(model, model.params, 5, BASIC))


def assert_same_with_gradients(ours, plain, weights):
    results = [(y, *torch.autograd.grad(y.sin().sum(), weights)) for y in (ours, plain)]
    torch.testing.assert_close(*results)


def plain_mamba2(network, past):
    """The architecture as it is usually written, for autograd."""
    stream = network.embed(past)
    for block in network.blocks:
        inner, both = block.mixed
        normed = F.rms_norm(stream, block.gain.shape, block.gain, 1e-5)
        gate, mixed, dt = block.project(normed).split([inner, inner + both, block.heads], -1)
        taps = block.taps.t()[:, None]
        mixed = F.conv1d(F.pad(mixed.mT, (3, 0)), taps, block.tap_bias, groups=inner + both).mT
        x, b, c = F.silu(mixed).split([inner, both // 2, both // 2], -1)
        x, dt = x.unflatten(-1, (block.heads, -1)), F.softplus(dt + block.dt_bias)
        y = ssd(x, dt, -block.log_rate.exp(), b, c, block.skip, 1000).flatten(2)
        stream = stream + block.out(F.rms_norm(y * F.silu(gate), (inner,), block.gated_gain, 1e-5))
    return network.quantiles(F.rms_norm(stream, network.gain.shape, network.gain, 1e-5))


@pytest.mark.parametrize("length", [2, 3, 41])
def test_mamba2_equals_its_plain_form_in_outputs_and_gradients(length):
    network, past = network_of("mamba2"), torch.randn(3, length, 16).double()
    weights = list(network.parameters())
    assert_same_with_gradients(network(past, None), plain_mamba2(network, past), weights)


def test_mamba2_never_looks_ahead():
    network, past = network_of("mamba2"), torch.randn(2, 40, 16).double()
    changed = past.clone()
    changed[:, 25:] += 1
    before, after = network(past, None), network(changed, None)
    assert torch.equal(before[:, :25], after[:, :25])
    assert (before[:, 25:] != after[:, 25:]).all()


def test_the_table_of_levels_equals_evaluating_every_bar():
    selection = shaken(VariableSelection(5, 12, dropout=0.0))
    slope, offset = (torch.randn(5, EMBEDDING).double().requires_grad_() for _ in range(2))
    values = 3 * torch.randn(4, 7, 5).double()
    embedded = (to_levels(values) / GRID).flatten(0, 1)[..., None] * slope + offset
    weights = selection.mix(embedded.flatten(1)).softmax(-1)
    plain = torch.einsum("rv,vrh->rh", weights, selection.each(embedded.transpose(0, 1)))
    ours = selection(values, slope, offset).flatten(0, 1)
    assert_same_with_gradients(ours, plain, [slope, offset, *selection.parameters()])


def test_attention_is_the_mean_of_heads_that_share_their_values():
    attention, x = shaken(Attention(8, heads=2)), torch.randn(3, 9, 8).double()
    earlier = torch.arange(9) < torch.arange(5, 9)[:, None]
    heads = [
        F.scaled_dot_product_attention(query, x @ key.t(), attention.value(x), earlier)
        for query, key in zip(attention.query(x[:, 5:]).chunk(2, -1), attention.key, strict=True)
    ]
    torch.testing.assert_close(attention(x, 4), attention.out(sum(heads) / 2))


def test_tft_reads_the_clock_ahead_only_up_to_each_lead():
    network = network_of("tft")
    past, future = torch.randn(2, 6, 16).double(), torch.randn(2, 5, 4).double()
    changed = future.clone()
    changed[:, 3:] += 1
    before, after = network(past, future), network(past, changed)
    torch.testing.assert_close(before[:, :3], after[:, :3], rtol=0, atol=1e-12)
    assert (before[:, 3:] - after[:, 3:]).abs().min() > 1e-9
    assert network.variable_weights(past[0]).sum().item() == pytest.approx(1)
