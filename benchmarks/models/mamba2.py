"""Mamba-2 beside transformers. Both take the loss at every bar of a window."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor, nn
from transformers import Mamba2Config, Mamba2Model

from benchmarks.models.timing import CPU, Step, fastest, race
from benchmarks.presets import preset
from runner.market.dataset import Dataset
from runner.models import QUANTILES, Forecaster, Inputs, Settings, register
from runner.space import Point
from runner.train.forecasts import Windows
from runner.train.registry import build

INPUTS = Inputs(features=16, known=4, leads=5)
_COMMON: Point = {"batch": 64, "layers": 2, "state": 16, "head": 32, "input_dropout": 0.0}


@register("mamba2_peer")
class Peer(Forecaster):
    every_bar = True

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        width = settings["width"]
        config = Mamba2Config(
            vocab_size=3,
            hidden_size=width,
            num_hidden_layers=settings["layers"],
            state_size=settings["state"],
            head_dim=settings["head"],
            num_heads=2 * width // settings["head"],
            n_groups=1,
            chunk_size=settings.get("chunk", 16),
        )
        self.embed, self.body = nn.Linear(inputs.features, width), Mamba2Model(config)
        self.quantiles = nn.Linear(width, len(QUANTILES))
        nn.init.zeros_(self.quantiles.weight)
        nn.init.zeros_(self.quantiles.bias)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        stream = self.body(inputs_embeds=self.embed(past), use_cache=False).last_hidden_state
        return self.quantiles(stream)


def parity(dataset: Dataset) -> float:
    """The largest difference in outputs, given the same weights, at a length that leaves a rest."""
    model = preset("mamba2")
    settings = model.params | {"width": 64, "lookback": 101}
    ours, peer = build(model, settings, dataset.horizon), Peer(settings, INPUTS)
    with torch.no_grad():
        for weight in peer.parameters():
            weight.add_(0.1 * torch.randn_like(weight))  # so that no gain is 1 and no bias 0
        weights = {k: w for k, w in peer.state_dict().items() if not k.startswith("body")}
        weights["gain"] = peer.body.norm_f.weight
        for number, layer in enumerate(peer.body.layers):
            mixer = layer.mixer
            block = {
                "gain": layer.norm.weight,
                "project.weight": mixer.in_proj.weight,
                "taps": mixer.conv1d.weight[:, 0].t(),
                "tap_bias": mixer.conv1d.bias,
                "dt_bias": mixer.dt_bias,
                "log_rate": mixer.A_log,
                "skip": mixer.D,
                "gated_gain": mixer.norm.weight,
                "out.weight": mixer.out_proj.weight,
            }
            weights |= {f"blocks.{number}.{name}": weight for name, weight in block.items()}
        ours.load_state_dict(weights)
        windows = Windows(dataset.features, dataset.horizon, 101, CPU)
        inputs = windows.cut(windows.rows(torch.arange(1000, 9000, 500)))
        return float((ours(*inputs) - peer(*inputs)).abs().max())


def speed(dataset: Dataset) -> Iterator[tuple[str, dict[str, float]]]:
    for size, rounds in ((64, 21), (128, 9)):
        settings = _COMMON | {"width": size, "lookback": size}
        # Ours takes a batch in parts on a CPU, so the peer may too.
        candidates = {
            f"chunk {chunk}, {parts} parts": peer_step(
                Peer(settings | {"chunk": chunk}, INPUTS), dataset, settings, parts
            )
            for chunk, parts in product((8, 16, 32), (1, size // 32, size // 16))
        }
        best = fastest(candidates, rounds=2)
        times = race("mamba2", settings, dataset, {"peer": candidates[best]}, rounds)
        yield f"width and length {size} (peer: {best})", times


def peer_step(
    peer: Forecaster, dataset: Dataset, settings: Settings, parts: int, bf16: bool = False
) -> Step:
    device = next(peer.parameters()).device
    optimiser = torch.optim.AdamW(peer.parameters(), 1e-3, fused=True)
    windows = Windows(dataset.features, dataset.horizon, peer.lookback, device)
    targets = torch.from_numpy(dataset.targets[:, -1] / dataset.features.volatility).to(device)
    quantiles, rows = torch.tensor(QUANTILES, device=device), dataset.splits.train

    def step() -> None:
        optimiser.zero_grad()
        batch = torch.randint(rows.start, rows.stop, (int(settings["batch"]),), device=device)
        for ends in batch.chunk(parts):
            cut = windows.rows(ends)
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                miss = targets[cut][..., None] - peer(*windows.cut(cut))
            (torch.maximum(quantiles * miss, (quantiles - 1) * miss).mean() / parts).backward()
        nn.utils.clip_grad_norm_(peer.parameters(), 1.0, foreach=True)
        optimiser.step()

    return step
