"""An export's files: the checked graph, the named weights, test vectors and a description."""

import json
import math
from collections.abc import Iterator
from typing import Any

import safetensors.torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from runner.errors import ExportError
from runner.kinds.network.portable import check
from runner.kinds.network.portable.model import build_model
from runner.kinds.network.predictor import NetworkPredictor
from runner.market.bars import Bars
from runner.models.base import Forecaster
from runner.models.perceptron import Perceptron
from runner.result import ExportCheck, Exported

FORMAT = 1
MODEL, WEIGHTS, VECTORS, ABOUT = "model.onnx", "weights.safetensors", "vectors.json", "model.md"
_VECTORS = 8


def export(predictor: NetworkPredictor, bars: Bars | None) -> Exported:
    """The graph must agree with the predictor, on generated bars and on the last of `bars`."""
    generated, metadata = check.generated_for(predictor), _metadata(predictor)
    samples = [generated, *([check.latest(predictor, bars)] if bars else [])]
    model, checked = _checked_model(predictor, metadata, samples)
    templates = Environment(loader=PackageLoader(__package__, "."), undefined=StrictUndefined)
    templates.trim_blocks = templates.keep_trailing_newline = True
    about = templates.get_template(ABOUT).render(
        model=predictor, facts=predictor.facts, check=checked
    )
    files = {MODEL: model, ABOUT: about.encode()}
    files[WEIGHTS] = safetensors.torch.save(dict(_named_weights(predictor)), metadata)
    files[VECTORS] = json.dumps(_vectors(predictor, generated), allow_nan=False).encode()
    return Exported(files, checked)


def _checked_model(
    predictor: NetworkPredictor, metadata: dict[str, str], samples: list[Bars]
) -> tuple[bytes, ExportCheck]:
    network, name = predictor.network, predictor.facts["model"]
    can_share = isinstance(network, Forecaster) and network.every_bar
    for share in (True, False) if can_share else (False,):
        try:
            model = build_model(predictor, metadata, share).SerializeToString()
            checked = check.compare(predictor, check.onnx_runtime(model), *samples)
        except Exception as error:
            fault = f"it could not be made to run in ONNX ({_first_cause(error)})"
            continue
        if checked.passed:
            return model, checked
        fault = (
            f"in ONNX it gives {checked.same_positions:,} of the predictor's {checked.bars:,} "
            f"positions, with quantiles off by {checked.quantile_error or 0:.2g} of their range"
        )
    raise ExportError(
        f"{name} is not exported: {fault}.\nA model of your own must pass torch.onnx.export, "
        "so its forward may not branch on values or leave torch. task=predict still works."
    )


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


def _metadata(predictor: NetworkPredictor) -> dict[str, str]:
    """Each value is JSON."""
    facts: dict[str, object] = {**predictor.facts, "format": FORMAT, "run_id": predictor.run_id}
    facts |= {"bars_needed": predictor.bars_needed, "verdict": predictor.verdict}
    kept = {key: value for key, value in facts.items() if key not in ("answers", "int8")}
    # Other readers of safetensors take "format" for the framework's name.
    return {f"spotswarm.{key}": json.dumps(value) for key, value in kept.items()}


def _named_weights(predictor: NetworkPredictor) -> Iterator[tuple[str, Tensor]]:
    """In single precision, and with each layer of an agent's perceptron apart."""
    network = predictor.network
    for name, tensor in network.state_dict().items():
        owner, _, last = name.rpartition(".")
        tensor = tensor.float() if tensor.is_floating_point() else tensor
        if last == "weights" and isinstance(module := network.get_submodule(owner), Perceptron):
            for number, (matrix, bias) in enumerate(module.layers(tensor)):
                yield f"{owner}.{number}.weight", matrix.clone()
                yield f"{owner}.{number}.bias", bias.flatten().clone()
        else:
            yield name, tensor.contiguous().clone()


def _vectors(predictor: NetworkPredictor, bars: Bars) -> list[dict[str, Any]]:
    """Inputs with the predictor's outputs: evenly spread, and one for each position."""
    inputs, expected = check.inputs_of(predictor, bars), predictor.predict(bars.to_table())
    positions = expected["position"].to_pylist()
    rows = {
        *range(0, len(positions), len(positions) // _VECTORS),
        *map(positions.index, {*positions}),
    }
    vectors = []
    for row in sorted(rows):
        arrays = check.window(inputs, row, predictor.bars_needed)
        given = {name: array.tolist() for name, array in arrays.items()}
        if own := given.get("features"):
            given["features"] = [[None if math.isnan(v) else v for v in each] for each in own]
        outputs = {"position": positions[row]}
        if "q50" in expected.column_names:
            outputs["quantiles"] = [expected[name][row].as_py() for name in check.QUANTILES]
        vectors.append({"inputs": given, "outputs": outputs})
    return vectors
