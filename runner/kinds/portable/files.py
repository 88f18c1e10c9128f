"""An export's files: the checked graph, the named weights, test vectors and a description."""

import json
import math
from collections.abc import Sequence
from typing import Any

import safetensors.torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from runner.errors import ExportError
from runner.kinds.portable import check
from runner.kinds.portable.model import Core, build_model
from runner.market.bars import Bars
from runner.predict.native import NativePredictor, Weights
from runner.predict.predictor import QUANTILE_COLUMNS
from runner.result import ExportCheck, Exported
from runner.store.bundle import EXPORTED, WEIGHTS

FORMAT = 1
MODEL, ABOUT, VECTORS = EXPORTED
_VECTORS = 8


def export(
    predictor: NativePredictor, bars: Bars | None, cores: Sequence[Core], weights: Weights
) -> Exported:
    """Take the first core that agrees with the predictor, on generated bars and the last `bars`."""
    generated, metadata = check.generated_for(predictor), _metadata(predictor)
    samples = [generated, *([check.latest(predictor, bars)] if bars else [])]
    model, checked = _checked_model(predictor, metadata, cores, samples)
    templates = Environment(loader=PackageLoader(__package__, "."), undefined=StrictUndefined)
    templates.trim_blocks = templates.keep_trailing_newline = True
    about = templates.get_template(ABOUT).render(
        model=predictor, facts=predictor.facts, check=checked
    )
    files = {MODEL: model, ABOUT: about.encode()}
    files[WEIGHTS] = safetensors.torch.save(dict(weights), metadata)
    files[VECTORS] = json.dumps(_vectors(predictor, generated), allow_nan=False).encode()
    return Exported(files, checked)


def _checked_model(
    predictor: NativePredictor, metadata: dict[str, str], cores: Sequence[Core], samples: list[Bars]
) -> tuple[bytes, ExportCheck]:
    for core in cores:
        try:
            model = build_model(predictor, metadata, core).SerializeToString()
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
        f"{predictor.facts['model']} is not exported: {fault}.\nA model of your own must pass "
        "torch.onnx.export, so its forward may not branch on values or leave torch. task=predict "
        "still works."
    )


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


def _metadata(predictor: NativePredictor) -> dict[str, str]:
    """Each value is JSON."""
    facts: dict[str, object] = {**predictor.facts, "format": FORMAT, "run_id": predictor.run_id}
    facts |= {"bars_needed": predictor.bars_needed, "verdict": predictor.verdict}
    kept = {key: value for key, value in facts.items() if key not in ("answers", "int8")}
    # Other readers of safetensors take "format" for the framework's name.
    return {f"spotswarm.{key}": json.dumps(value) for key, value in kept.items()}


def _vectors(predictor: NativePredictor, bars: Bars) -> list[dict[str, Any]]:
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
        if predictor.forecasts:
            outputs["quantiles"] = [expected[name][row].as_py() for name in QUANTILE_COLUMNS]
        vectors.append({"inputs": given, "outputs": outputs})
    return vectors
