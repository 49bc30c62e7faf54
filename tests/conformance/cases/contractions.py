"""The products that are made of matmul."""

from math import nan

from rows import FLOAT32, FLOATS, NUMBERS, Given, T, invalid, known, row

EQUATIONS = {
    "ij,jk": [T(3, 4), T(4, 5)],
    "ba": [T(3, 4)],
    "bA,Ac": [T(3, 4), T(4, 5)],
    "aB": [T(3, 4)],
    "ii": [T(4, 4)],
    "iji->ij": [T(3, 4, 3)],
    "ij->": [T(3, 4)],
    "i,j->ji": [T(3), T(4)],
    "ij,ij->i": [T(3, 4), T(3, 4)],
    "ij,ji->ij": [T(3, 4), T(4, 3)],
    "b h q d, b h k d -> b h q k": [T(2, 3, 4, 5), T(2, 3, 6, 5)],
    "bqhd,bkhd->bhqk": [T(2, 4, 3, 5), T(2, 6, 3, 5)],
    "...ij,...jk->...ik": [T(2, 1, 3, 4), T(5, 4, 6)],
    "i...,...i": [T(3, 2, 4), T(4, 3)],
    "...i->i": [T(2, 3, 4)],
    "ijx,jky->ki": [T(3, 4, 2), T(4, 5, 6)],
    "ij,jk->ik": [T(3, 1), T(4, 5)],
    "bn,anm,bm->ba": [T(2, 5), T(3, 5, 4), T(2, 4)],
    "ab,cd,bc,de": [T(2, 3), T(4, 5), T(3, 4), T(5, 6)],
    "iij,jkk->ik": [T(3, 3, 4), T(4, 2, 2)],
    ",i->i": [T(), T(3)],
    "->": [T()],
}

ROWS = [
    row("addmm", T(5), T(3, 4), T(4, 5), beta=2, alpha=3, dtypes=NUMBERS, empty=True, grad=2, tolerance=2),
    row("addmm", T(3, 5), T(3, 4), T(4, 5), dtypes=FLOATS, tolerance=2),
    row("addmm", T(8), T(3, 8), T(8, 8), dtypes=FLOATS, tolerance=2),
    row("addmm", T(3, 1), T(3, 0), T(0, 5), beta=0.5, dtypes=FLOAT32),
    known("addmm", Given([nan]), Given([[2]]), Given([[3]]), beta=0, gives=[[6]]),
    invalid("addmm", T(2, 3, 5), T(3, 4), T(4, 5), error="broadcast"),
    invalid("addmm", T(5), T(4), T(4, 5), error="two matrices"),
    row("outer", T(3), T(4), empty=True, special=True, grad=2),
    invalid("outer", T(3, 1), T(4), error="two vectors"),
    row("einsum", "bij,bjk->bik", [T(2, 3, 4), T(2, 4, 5)], dtypes=NUMBERS, empty=True, grad=2),
    *(
        row("einsum", equation, operands, dtypes=FLOAT32, empty=True, tolerance=4)
        for equation, operands in EQUATIONS.items()
    ),
    row("einsum", "ij,jk", [T(3, 0), T(0, 5)], dtypes=FLOAT32),
    invalid("einsum", "ij,jk", [T(3, 4), T(5, 6)], error="'j' has size 5 in operand 1, expected 4"),
    invalid("einsum", "ii", [T(3, 1)], error="repeated 'i'"),
    invalid("einsum", "ijk", [T(3, 4)], error="3 dimensions"),
    invalid("einsum", "i,j", [T(3)], error="after its 1 operands"),
    invalid("einsum", "i", [T(3), T(3)], error="1 terms"),
    invalid("einsum", "i->j", [T(3)], error="'j'"),
    invalid("einsum", "i->ii", [T(3)], error="each once"),
    invalid("einsum", "i->i->i", [T(3)], error="after its output"),
    invalid("einsum", "...i...", [T(3)], error="at most one"),
    invalid("einsum", "i1", [T(3, 4)], error="'1'"),
    invalid("einsum", "i", [], error="0 operands"),
]
