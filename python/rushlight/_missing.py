"""Top-level names that exist only so that imports succeed."""

from rushlight._unsupported import unsupported

SymBool = unsupported("SymBool")
SymFloat = unsupported("SymFloat")
SymInt = unsupported("SymInt")
svd_lowrank = unsupported("svd_lowrank")
float4_e2m1fn_x2 = unsupported("float4_e2m1fn_x2")
float8_e4m3fnuz = unsupported("float8_e4m3fnuz")
float8_e5m2fnuz = unsupported("float8_e5m2fnuz")
float8_e8m0fnu = unsupported("float8_e8m0fnu")
Graph = unsupported("_C.Graph")
Value = unsupported("_C.Value")
