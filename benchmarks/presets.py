"""A model's YAML as a `ModelSpec`, where neither Hydra nor pydantic is installed."""

from importlib.resources import files
from pathlib import Path

import yaml

from runner.space import POOL_SHARE, Dimension
from runner.train.spec import MemoryTerm, ModelSpec


def preset(name: str, folder: Path | None = None) -> ModelSpec:
    """A built-in model, or the one in `folder` with the code that lies beside it."""
    home = folder or files("runner.conf") / "model"
    fields = yaml.safe_load((home / f"{name}.yaml").read_text(encoding="utf-8"))
    for group in ("params", "space", "limits"):  # as in a job without a pool
        fields.get(group, {}).pop(POOL_SHARE, None)
    code = home / f"{name}.py"

    def dimensions(group: str) -> dict[str, Dimension]:
        return {
            key: Dimension(choices=tuple(d["choices"])) if "choices" in d else Dimension(**d)
            for key, d in fields.get(group, {}).items()
        }

    return ModelSpec(
        fields["name"],
        fields["params"],
        dimensions("space"),
        dimensions("limits"),
        tuple(MemoryTerm(t["bytes"], tuple(t.get("per", ()))) for t in fields.get("memory", ())),
        code.read_text(encoding="utf-8") if code.is_file() else None,
    )
