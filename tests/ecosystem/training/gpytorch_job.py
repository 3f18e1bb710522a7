"""Fits an exact and a variational Gaussian process to a noisy curve, and predicts with both."""

import json

import gpytorch
import torch
from gpytorch import kernels, variational

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
x = torch.rand(60, 1)
y = (6 * x[:, 0]).sin() + 0.1 * torch.randn(60)
query = torch.tensor([[0.2], [0.8]])


class Exact(gpytorch.models.ExactGP):
    def __init__(self, likelihood):
        super().__init__(x, y, likelihood)
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = kernels.ScaleKernel(kernels.MaternKernel(2.5))

    def forward(self, points):
        return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))


class Inducing(gpytorch.models.ApproximateGP):
    def __init__(self):
        posterior = variational.CholeskyVariationalDistribution(8)
        super().__init__(variational.VariationalStrategy(self, torch.linspace(0, 1, 8)[:, None], posterior))
        self.mean = gpytorch.means.ZeroMean()
        self.kernel = kernels.ScaleKernel(kernels.RBFKernel())

    def forward(self, points):
        return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))


def fit(model, objective):
    optimizer = torch.optim.Adam(objective.parameters(), lr=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        loss = -objective(model(x), y)
        loss.backward()
        optimizer.step()
    objective.eval()
    with torch.no_grad():
        prediction = objective.likelihood(model(query))
        return [loss.item(), *prediction.mean.tolist(), *prediction.variance.tolist()]


exact, inducing = Exact(gpytorch.likelihoods.GaussianLikelihood()), Inducing()
results = fit(exact, gpytorch.mlls.ExactMarginalLogLikelihood(exact.likelihood, exact))
results += fit(
    inducing, gpytorch.mlls.VariationalELBO(gpytorch.likelihoods.GaussianLikelihood(), inducing, 60)
)
print(json.dumps(results))
