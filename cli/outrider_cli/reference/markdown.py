"""The pieces that the references are made of."""

from collections.abc import Iterable, Sequence

from outrider_cli.errors import Problem


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " ".join(["|", *(" ".join([*cell.replace("|", r"\|").split(), "|"]) for cell in cells)])

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names)


def required(meaning: str | None, of: str) -> str:
    if not meaning:
        raise Problem(f"{of} does not say what it means: give it a docstring, or a help text")
    return meaning
