"""Which paths a command may write."""

from pathlib import Path

from urnstream import plugins
from urnstream.base.errors import UrnstreamError
from urnstream.pipeline.settings import Settings


def rejects_target(settings: Settings) -> str:
    if settings.rejects:
        return settings.rejects
    if settings.state:
        return str(Path(settings.state) / "rejects.jsonl")
    output = _path(settings.output)
    if output and (output.is_file() or not output.exists()):
        return f"{output}.rejects.jsonl"
    return "urnstream.rejects.jsonl"


def written_paths(settings: Settings) -> list[Path]:
    targets = (settings.output, rejects_target(settings), settings.state)
    paths = [path.resolve() for target in targets if (path := _path(target))]
    if len(set(paths)) < len(paths) or settings.output == rejects_target(settings):
        raise UrnstreamError(
            "The output, the rejects and the state overlap. Give each its own path."
        )
    for table in filter(None, (settings.markets, settings.inventory_file)):
        if Path(table).resolve() in paths:
            raise UrnstreamError(f"The run would write over {table}. Give another output.")
    if any(target in settings.inputs and not _path(target) for target in {*targets} - {"-"}):
        raise UrnstreamError("The input would be fed its own output. Give another topic.")
    return paths


def _path(target: str | None) -> Path | None:
    return (
        Path(target) if target and target != "-" and plugins.scheme_of(target) == "file" else None
    )
