"""Tunes a learning rate with pruning, by Optuna's Gaussian-process sampler, which computes with torch."""

import json

import optuna
import torch
from torch import nn

optuna.logging.set_verbosity(optuna.logging.WARNING)
torch.manual_seed(0)
x = torch.randn(64, 4)
y = x[:, :1] * x[:, 1:2]


def objective(trial):
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=trial.suggest_float("lr", 1e-3, 0.3, log=True))
    for step in range(20):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        trial.report(loss.item(), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss.item()


study = optuna.create_study(
    sampler=optuna.samplers.GPSampler(seed=0, n_startup_trials=5),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=5),
)
study.optimize(objective, n_trials=9)
pruned = sum(trial.state == optuna.trial.TrialState.PRUNED for trial in study.trials)
print(json.dumps([*(trial.value for trial in study.trials), float(pruned)]))
