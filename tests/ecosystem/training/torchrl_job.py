"""Collects CartPole rollouts and takes a few PPO steps on them."""

import json

import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.envs import GymEnv
from torchrl.modules import OneHotCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

torch.manual_seed(0)
env = GymEnv("CartPole-v1")
env.set_seed(0)
logits = TensorDictModule(
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2)), ["observation"], ["logits"]
)
actor = ProbabilisticActor(
    logits, in_keys=["logits"], distribution_class=OneHotCategorical, return_log_prob=True
)
critic = ValueOperator(nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1)), in_keys=["observation"])
advantage = GAE(gamma=0.99, lmbda=0.95, value_network=critic)
objective = ClipPPOLoss(actor, critic)
optimizer = torch.optim.SGD(objective.parameters(), lr=0.01)
results = []
for _ in range(3):
    with torch.no_grad():
        batch = advantage(env.rollout(64, actor, break_when_any_done=False))
    losses = objective(batch)
    optimizer.zero_grad()
    (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
    optimizer.step()
    results += [losses["loss_objective"].item(), losses["loss_critic"].item()]
print(json.dumps(results))
