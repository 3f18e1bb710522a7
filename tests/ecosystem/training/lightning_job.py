"""Fits a classifier: clipping, accumulation, a scheduler, a checkpoint, resuming and testing."""

import json
import tempfile

import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self, width=16):
        super().__init__()
        self.save_hyperparameters()
        self.example_input_array = torch.zeros(1, 8)
        self.net = nn.Sequential(nn.Linear(8, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 2))

    def forward(self, x):
        return self.net(x)

    def step(self, batch, name):
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.log(name, loss, on_step=False, on_epoch=True)
        return loss

    def training_step(self, batch, index):
        return self.step(batch, "train")

    def validation_step(self, batch, index):
        self.step(batch, "val")

    def test_step(self, batch, index):
        self.step(batch, "test")

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


def make_trainer(folder, epochs):
    return L.Trainer(
        max_epochs=epochs,
        gradient_clip_val=1.0,
        accumulate_grad_batches=2,
        logger=CSVLogger(folder),
        callbacks=[ModelCheckpoint(folder, monitor="val"), EarlyStopping("val"), LearningRateMonitor()],
        enable_progress_bar=False,
        log_every_n_steps=1,
    )


L.seed_everything(0)
x = torch.randn(160, 8)
y = (x[:, 0] + x[:, 1] * x[:, 2] > 0).long()
train = DataLoader(TensorDataset(x[:128], y[:128]), batch_size=16, shuffle=True)
held = DataLoader(TensorDataset(x[128:], y[128:]), batch_size=16)
with tempfile.TemporaryDirectory() as folder:
    first = make_trainer(folder, 2)
    first.fit(Classifier(), train, held)
    results = [first.callback_metrics["train"].item(), first.callback_metrics["val"].item()]
    second = make_trainer(folder, 3)
    second.fit(Classifier(), train, held, ckpt_path=first.checkpoint_callback.best_model_path)
    results.append(second.callback_metrics["train"].item())
    restored = Classifier.load_from_checkpoint(second.checkpoint_callback.best_model_path)
    results.append(second.test(restored, held, verbose=False)[0]["test"])
print(json.dumps(results))
