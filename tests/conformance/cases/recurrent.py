"""LSTM and GRU."""

from typing import Any

from rows import FLOAT32, FLOATS, T, invalid, row

FEATURES, WIDTH, STEPS, BATCH = 3, 4, 5, 2


def arguments(
    op: str,
    layers: int = 1,
    directions: int = 1,
    biased: bool = True,
    batch_first: bool = False,
    projected: int = 0,
    dropout: float = 0.0,
    train: bool = False,
) -> list[Any]:
    rows, output = WIDTH * (4 if op == "lstm" else 3), projected or WIDTH
    shapes: list[tuple[int, ...]] = []
    for layer in range(layers):
        own = [(rows, output * directions if layer else FEATURES), (rows, output)]
        shapes += directions * [*own, *[(rows,)] * 2 * biased, *[(output, WIDTH)] * bool(projected)]
    hidden, cell = (T(layers * directions, BATCH, size, low=-1, high=1) for size in (output, WIDTH))
    return [
        T(BATCH, STEPS, FEATURES) if batch_first else T(STEPS, BATCH, FEATURES),
        [hidden, cell] if op == "lstm" else hidden,
        [T(*shape, low=-0.5, high=0.5) for shape in shapes],
        *(biased, layers, dropout, train, directions == 2, batch_first),
    ]


def changed(op: str, position: int, value: Any) -> list[Any]:
    return [value if i == position else given for i, given in enumerate(arguments(op))]


ROWS = [
    *(
        each
        for op in ("lstm", "gru")
        for each in (
            row(op, *arguments(op), dtypes=FLOATS, tolerance=2),
            row(op, *arguments(op, biased=False, batch_first=True), dtypes=FLOAT32, grad=2),
            row(op, *arguments(op, layers=2, directions=2, dropout=0.5), dtypes=FLOAT32),
            row(op, *arguments(op, layers=2, dropout=1.0, train=True), dtypes=FLOAT32),
            invalid(op, *changed(op, 0, T(STEPS, BATCH, 7)), error="weight_ih"),
            invalid(op, *changed(op, 0, T(STEPS, 7, FEATURES)), error="hx"),
            invalid(op, *changed(op, 0, T(0, BATCH, FEATURES)), error="one step"),
            invalid(op, *changed(op, 3, False), error="params has 4"),
            invalid(op, *changed(op, 4, 2**62), error="num_layers"),
            invalid(op, *changed(op, 5, 2.0), error="dropout"),
        )
    ),
    row("lstm", *arguments("lstm", layers=2, directions=2, projected=3), dtypes=FLOAT32),
    invalid("lstm", *changed("lstm", 1, [T(1, BATCH, WIDTH)]), error="cell state"),
]
