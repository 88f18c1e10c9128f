"""From a model's config to its network, running a user's own code where the config carries it."""

from hashlib import sha256

from torch import Tensor

from runner.errors import InputError, require
from runner.market.dataset import leads_of
from runner.market.features import BUILT_IN as BUILT_IN_FEATURES
from runner.market.features import FeatureSet
from runner.market.formulas import CLOCK, WINDOW
from runner.market.splits import WARM_UP
from runner.models.base import Forecaster, Inputs, Network, Settings
from runner.models.registry import BUILT_IN, PRESETS, find
from runner.train.own_code import MODULE_PREFIX, OwnModules
from runner.train.spec import ModelSpec

_LONGEST_LOOKBACK = WARM_UP - WINDOW


def check_model(model: ModelSpec) -> None:
    """Refuse a model that is unknown, whose code fails, or that lacks a setting which we need."""
    needed = ["learning_rate"]
    if is_forecaster(model):
        needed += ["lookback", "batch"]
    if missing := [name for name in needed if name not in model.params]:
        raise InputError(
            f"The model {model.name} lacks settings that training needs. "
            f"Add {', '.join(missing)} under params in {model.name}.yaml."
        )


def is_forecaster(model: ModelSpec) -> bool:
    return issubclass(_kind(model), Forecaster)


def inputs_of(horizon: int, features: FeatureSet) -> Inputs:
    return Inputs(len(features), len(CLOCK), len(leads_of(horizon)))


def build(
    model: ModelSpec, settings: Settings, horizon: int, features: FeatureSet = BUILT_IN_FEATURES
) -> Network:
    """A network with fresh weights, on the CPU."""
    check_model(model)
    network = _kind(model)(settings, inputs_of(horizon, features))
    # `weight_norm` and pruning leave a computed weight on a layer, and renew it at each call.
    # While it is part of a graph of gradients, the network cannot be copied.
    for layer in network.modules():
        tensors = {name: t for name, t in vars(layer).items() if isinstance(t, Tensor)}
        vars(layer).update({name: t.detach() for name, t in tensors.items() if not t.is_leaf})
    if isinstance(network, Forecaster):
        fits = 1 <= network.lookback <= _LONGEST_LOOKBACK
        require(fits, "model.params.lookback", network.lookback, f"1 to {_LONGEST_LOOKBACK} bars")
    return network


def _kind(model: ModelSpec) -> type[Network]:
    kind = find(model.name)
    if model.code is None:
        if kind is None:
            raise InputError(
                f"There is no model {model.name}. The built-in ones are "
                f"{', '.join(BUILT_IN + PRESETS)} and trees. "
                f"For your own, put {model.name}.py beside {model.name}.yaml."
            )
        return kind
    # The name follows the text, so a reused worker never trains an earlier version of the files.
    sources = model.modules | {f"{model.name}.py": model.code}
    prefix = MODULE_PREFIX + sha256(repr(sorted(sources.items())).encode()).hexdigest()[:12]
    if kind is not None and kind.__module__.startswith(prefix):
        return kind
    OwnModules(prefix, sources).run(model.name)
    fresh = find(model.name)
    if fresh is None or fresh is kind:
        raise InputError(
            f"{model.name}.py registers no model of that name. "
            f'Put @register("{model.name}") above its class.'
        )
    return fresh
