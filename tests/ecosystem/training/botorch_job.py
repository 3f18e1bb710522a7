"""Runs one round of Bayesian optimisation: fits a Gaussian process and maximises expected improvement."""

import json

import torch
from botorch.acquisition import LogExpectedImprovement, qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood

torch.manual_seed(0)
x = torch.rand(12, 2, dtype=torch.float64)
y = 1 - (x - 0.4).square().sum(1, keepdim=True) + 0.02 * torch.randn(12, 1, dtype=torch.float64)
model = SingleTaskGP(x, y)
fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
bounds = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
point, value = optimize_acqf(
    LogExpectedImprovement(model, y.max()), bounds, q=1, num_restarts=4, raw_samples=64
)
sampled = qLogExpectedImprovement(model, y.max(), sampler=SobolQMCNormalSampler(torch.Size([2048]), seed=1))
lengths = model.covar_module.lengthscale.flatten().tolist()
print(json.dumps([*lengths, *point.flatten().tolist(), value.item(), sampled(point).item()]))
