"""Fits TabNet to a table with one categorical column, and predicts with it."""

import json

import numpy as np
import torch
from pytorch_tabnet.tab_model import TabNetClassifier

random = np.random.default_rng(0)
x = random.normal(size=(256, 6)).astype("float32")
x[:, 5] = random.integers(3, size=256)
y = (x[:, 0] + x[:, 5] > 1).astype("int64")
model = TabNetClassifier(
    cat_idxs=[5],
    cat_dims=[3],
    cat_emb_dim=2,
    optimizer_fn=torch.optim.SGD,
    optimizer_params={"lr": 0.02},
    seed=0,
    verbose=0,
)
model.fit(
    x[:192],
    y[:192],
    [(x[192:], y[192:])],
    eval_metric=["logloss"],
    max_epochs=2,
    batch_size=64,
    virtual_batch_size=32,
)
results = [*model.history["loss"], *model.predict_proba(x[:2])[:, 1], model.feature_importances_.max()]
print(json.dumps([float(value) for value in results]))
