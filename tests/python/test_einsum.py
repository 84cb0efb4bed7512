"""Einstein summation."""

import pytest
from op_check import case, check_all, floats, refusal
from side_by_side import like_pytorch


def entry(make, equation, *shapes):
    return make(
        equation, lambda torch, *x: torch.einsum(equation, *x), *(floats(*s) for s in shapes)
    )


test_einsum = check_all(
    [
        entry(case, "bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        entry(case, "i , j -> ji", (3,), (4,)),
        entry(case, "ii", (3, 3)),
        entry(case, "iji,jk->ki", (3, 2, 3), (2, 4)),
        entry(case, "bA", (2, 3)),
        entry(case, "...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
        entry(case, "a...b,b->a", (2, 3, 4), (4,)),
        entry(case, "ij,jk->ik", (3, 1), (4, 2)),
        entry(case, "bn,anm,bm->ba", (2, 3), (4, 3, 5), (2, 5)),
        entry(case, ",i->", (), (3,)),
        entry(case, "ik,kj", (2, 0), (0, 3)),
        case("list", lambda torch, x: torch.einsum("ij,ij->i", [x, x]), floats(2, 3)),
        entry(refusal, "ij,jk", (2, 3), (4, 2)),
        entry(refusal, "ij,jk", (2, 3)),
        entry(refusal, "ijk", (2, 3)),
        entry(refusal, "...ijk", (2, 3)),
        entry(refusal, "ii", (2, 3)),
        entry(refusal, "ij->ii", (2, 3)),
        entry(refusal, "ij->k", (2, 3)),
        entry(refusal, "i1", (2, 3)),
    ]
)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("i,j->ji", [(2,), (3,)]),
        ("bi,j->bji", [(2, 3), (4,)]),
        ("bhi,bj->bjhi", [(2, 3, 4), (2, 5)]),
        ("ik,jk->ji", [(2, 1), (3, 1)]),
        ("i,j,k->kij", [(2,), (3,), (4,)]),
        ("ab,adc->dcb", [(2, 3), (2, 4, 5)]),
        ("abc->ca", [(2, 3, 4)]),
        ("cba,b->ac", [(2, 3, 4), (3,)]),
        ("bqhd,bkhd->bhqk", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("bhqk,bkhd->bqhd", [(2, 4, 3, 6), (2, 6, 4, 5)]),
    ],
)
@like_pytorch
def test_strides(lib, equation, shapes):
    result = lib.einsum(equation, *map(lib.randn, shapes))
    return result, result.stride()
