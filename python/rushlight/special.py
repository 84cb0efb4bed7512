"""Special functions."""

from rushlight._aten import aten

digamma = aten.digamma
erf = aten.erf
erfc = aten.erfc
erfinv = aten.erfinv
exp2 = aten.exp2
expm1 = aten.expm1
log1p = aten.log1p
log_softmax = aten.log_softmax
logit = aten.logit
logsumexp = aten.logsumexp
round = aten.round
sinc = aten.sinc
softmax = aten.softmax
xlogy = aten.xlogy
entr = aten.special_entr
ndtr = aten.special_ndtr
xlog1py = aten.special_xlog1py
expit = aten.sigmoid
gammaln = aten.lgamma
psi = aten.digamma
gammainc = aten.igamma
gammaincc = aten.igammac
i0 = aten.i0
i0e = aten.special_i0e
i1 = aten.special_i1
i1e = aten.special_i1e
multigammaln = aten.mvlgamma
polygamma = aten.polygamma
zeta = aten.special_zeta
