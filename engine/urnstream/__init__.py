"""Streaming Dirichlet-multinomial forecasts with exact intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from urnstream.base.errors import UrnstreamError

if TYPE_CHECKING:
    from urnstream.evaluation.betting import backtest
    from urnstream.evaluation.fitting import fit
    from urnstream.evaluation.scores import evaluate
    from urnstream.model.forecast import Forecast
    from urnstream.model.posterior import Posterior
    from urnstream.model.predictive import Predictive
    from urnstream.pipeline.loop import replay, run
    from urnstream.state.dirichlet import DirichletState

__all__ = [
    "DirichletState",
    "Forecast",
    "Posterior",
    "Predictive",
    "UrnstreamError",
    "backtest",
    "evaluate",
    "fit",
    "replay",
    "run",
]

# Imported on first use, so that `urnstream --help` does not wait for numba and Arrow.
_MODULES = {
    "DirichletState": "state.dirichlet",
    "Forecast": "model.forecast",
    "Posterior": "model.posterior",
    "Predictive": "model.predictive",
    "backtest": "evaluation.betting",
    "evaluate": "evaluation.scores",
    "fit": "evaluation.fitting",
    "replay": "pipeline.loop",
    "run": "pipeline.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'urnstream' has no attribute {name!r}")
    return getattr(import_module(f"urnstream.{_MODULES[name]}"), name)
