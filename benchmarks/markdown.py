"""Results as Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence


def show(title: str, columns: Sequence[str], rows: Mapping[str, Iterable[float]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, values in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in values)} |", flush=True)
