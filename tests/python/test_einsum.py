"""Einstein summation."""

from op_check import case, check_all, floats, refusal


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
