"""Distributions exist only so that imports succeed."""

from rushlight._unsupported import unsupported

AffineTransform = unsupported("distributions.AffineTransform")
Bernoulli = unsupported("distributions.Bernoulli")
Categorical = unsupported("distributions.Categorical")
Distribution = unsupported("distributions.Distribution")
Independent = unsupported("distributions.Independent")
MultivariateNormal = unsupported("distributions.MultivariateNormal")
NegativeBinomial = unsupported("distributions.NegativeBinomial")
Normal = unsupported("distributions.Normal")
StudentT = unsupported("distributions.StudentT")
TransformedDistribution = unsupported("distributions.TransformedDistribution")
