"""What each part of the context has gained, for people to read."""

from urnstream.state.dirichlet import DirichletState


def named_gains(state: DirichletState) -> list[tuple[str, float]]:
    """The mean log loss saved by each column, by the previous outcomes, and by all together."""
    gains = state.learned()["gains"]
    previous = [("previous outcomes", gains["previous"])] * bool(state.model.previous)
    return [*gains["columns"].items(), *previous, ("all context", gains["all"])]
