"""Jobs of the packages that train, tune and explain models."""

import os
from pathlib import Path

import numpy as np
import torch
from common import by_numpy, close, error, learns, loader, mlp, regression
from torch import nn

mse = nn.functional.mse_loss


def keras():
    import keras

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(2)])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    x, y = (each.numpy() for each in regression())
    assert model.fit(x, y, batch_size=8, epochs=8, verbose=0).history["loss"][-1] < 0.3
    model.save("model.keras")
    close(keras.saving.load_model("model.keras").predict(x), model(x))


def pytorch_lightning():
    import pytorch_lightning as pl

    class Model(pl.LightningModule):
        def training_step(self, batch):
            return mse(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.02)

    (model := Model()).net = mlp()
    pl.Trainer(max_epochs=8, logger=False).fit(model, loader())
    assert error(model.net) < 0.4


def fastai():
    from fastai.vision.all import DataLoader, DataLoaders, Learner, MSELossFlat

    data, model = DataLoader(list(zip(*regression())), bs=8), mlp()
    Learner(DataLoaders(data, data), model, MSELossFlat()).fit_one_cycle(12, 0.03)
    assert error(model) < 0.4


def mmengine():
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    class Model(BaseModel):
        def forward(self, x, y, mode):
            return {"loss": mse(self.net(x), y)}

    (model := Model()).net = mlp()
    plan = {
        "optim_wrapper": {"optimizer": {"type": "Adam", "lr": 0.02}},
        "train_cfg": {"by_epoch": True, "max_epochs": 8},
    }
    Runner(model, "work", train_dataloader=loader(), **plan).train()
    assert error(model.net) < 0.4


def deepspeed():
    import deepspeed

    os.environ["LOCAL_RANK"] = "0"  # as its launcher does
    model = mlp()
    torch.distributed.init_process_group("gloo", Path("store").resolve().as_uri(), rank=0, world_size=1)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config={"train_batch_size": 8})[0]
    for x, y in list(loader()) * 8:
        engine.backward(mse(engine(x), y))
        engine.step()
    assert error(model) < 0.4


def deepspeed_detour():
    from deepspeed.ops import __compatible_ops__

    __compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed()


def fairscale():
    from fairscale.nn import checkpoint_wrapper

    model, x = mlp(), torch.randn(3, 4, requires_grad=True)
    (expected,) = torch.autograd.grad(model(x).square().sum(), x)
    checkpoint_wrapper(model)(x).square().sum().backward()
    close(x.grad, expected)


def ray():
    """No cluster is started, since Ray then looks for the machine's address and its cloud."""
    from ray.data.util.torch_utils import convert_ndarray_batch_to_torch_tensor_batch as convert
    from ray.train.torch import TorchCheckpoint, TorchTrainer  # noqa: F401

    model, x = mlp(), regression()[0]
    restored = TorchCheckpoint.from_state_dict(model.state_dict()).get_model(mlp())
    close(restored(convert({"x": x.double().numpy()}, dtypes=torch.float32)["x"]), by_numpy(model, x))


def optuna():
    import optuna

    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0, n_startup_trials=5))
    study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 2) ** 2, 9)
    close(study.best_params["x"], 2, 0.05)


def shap():
    import shap

    model, x = mlp(), regression()[0]
    values = shap.DeepExplainer(model, x).shap_values(x[:3])
    close(values.sum(1), by_numpy(model, x[:3]) - by_numpy(model, x).mean(0))


def torchdata():
    from torchdata.stateful_dataloader import StatefulDataLoader

    first, second = (
        StatefulDataLoader(range(12), batch_size=2, shuffle=True, num_workers=1) for _ in range(2)
    )
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    rest = torch.cat(list(batches))
    assert len(rest) == 10 and torch.equal(rest, torch.cat(list(second)))


def torchsde():
    import torchsde

    class Decay(nn.Module):
        noise_type, sde_type = "diagonal", "ito"

        def f(self, t, y):
            return -y

        def g(self, t, y):
            return 0.3 * y

    noise = torchsde.BrownianInterval(0, 1, (4, 1), entropy=1, levy_area_approximation="space-time")
    end = torchsde.sdeint(Decay(), torch.ones(4, 1), torch.tensor([0.0, 1]), bm=noise, dt=0.02)[-1]
    close(end, np.exp(-1.045 + 0.3 * noise(0, 1).numpy()), 0.01)


def linear_operator():
    from linear_operator.operators import DiagLinearOperator, LowRankRootLinearOperator

    root, b = torch.randn(8, 2), torch.randn(8, 1)
    operator, dense = (
        LowRankRootLinearOperator(root) + DiagLinearOperator(torch.ones(8)),
        np.eye(8) + (root @ root.T).numpy(),
    )
    close(torch.linalg.solve(operator, b), np.linalg.solve(dense, b.numpy()))
    close(torch.logdet(operator), np.linalg.slogdet(dense)[1])


def vector_quantize_pytorch():
    from vector_quantize_pytorch import VectorQuantize

    layer, x = VectorQuantize(dim=4, codebook_size=8, kmeans_init=True), torch.randn(1, 64, 4)
    layer(x)
    codes = layer.codebook.numpy()
    close(layer.eval()(x)[0][0], codes[((x[0, :, None].numpy() - codes) ** 2).sum(-1).argmin(1)])


def gluonts():
    import pandas as pd
    from gluonts.torch import DeepAREstimator

    data = [{"start": pd.Period("2020-01-01", "D"), "target": 10 + np.random.rand(60).astype("f")}]
    options = {"hidden_size": 8, "lr": 0.03, "batch_size": 4, "num_batches_per_epoch": 25, "lags_seq": [1, 2]}
    estimator = DeepAREstimator("D", 3, trainer_kwargs={"max_epochs": 1, "logger": False}, **options)
    close(next(iter(estimator.train(data).predict(data))).quantile(0.5), [10.5] * 3, 0.2)


def pytorch_forecasting():
    import pandas as pd
    from pytorch_forecasting import TemporalFusionTransformer, TimeSeriesDataSet

    frame = pd.DataFrame({"t": range(30), "y": np.sin(np.arange(30.0)), "series": "a"})
    lengths = {"max_encoder_length": 6, "max_prediction_length": 2}
    data = TimeSeriesDataSet(frame, "t", "y", ["series"], time_varying_unknown_reals=["y"], **lengths)
    model = TemporalFusionTransformer.from_dataset(data, hidden_size=8, dropout=0.0)
    x, y = next(iter(data.to_dataloader(batch_size=8)))
    learns(model, lambda: model.loss(model(x)["prediction"], y))


def chronos_forecasting():
    from chronos.chronos_bolt import ChronosBoltModelForForecasting, ChronosBoltPipeline
    from transformers import T5Config

    config = T5Config(d_model=16, d_ff=16, d_kv=8, num_layers=1, num_heads=2, decoder_start_token_id=0)
    lengths = {"context_length": 32, "prediction_length": 4, "input_patch_size": 8, "input_patch_stride": 8}
    config.chronos_config = {"quantiles": [0.1, 0.5, 0.9], "use_reg_token": True, **lengths}
    model, x = ChronosBoltModelForForecasting(config).eval(), torch.randn(2, 32)
    learns(model, lambda: model(x, target=x[:, :4]).loss)
    predict = ChronosBoltPipeline(model).predict
    close(predict(3 * x + 5), 3 * predict(x) + 5, 1e-3)


def triton():
    """In Triton's own interpreter, which is how its kernels run without a GPU."""
    import triton
    import triton.language as tl

    @triton.jit
    def softmax(source, target, width, BLOCK: tl.constexpr):
        columns = tl.arange(0, BLOCK)
        places, inside = tl.program_id(0) * width + columns, columns < width
        row = tl.load(source + places, mask=inside, other=-float("inf"))
        powers = tl.exp(row - tl.max(row, axis=0))
        tl.store(target + places, powers / tl.sum(powers, axis=0), mask=inside)

    x = torch.randn(5, 12)
    softmax[(len(x),)](x, y := torch.empty_like(x), 12, BLOCK=16)
    close(y, np.exp(x.numpy()) / np.exp(x.numpy()).sum(1, keepdims=True))


def liger_kernel():
    """The chunked losses are the part that needs no GPU."""
    from liger_kernel.chunked_loss import LigerFusedLinearSimPOLoss

    head, hidden, tokens = nn.Linear(8, 11, bias=False), torch.randn(4, 6, 8), torch.randint(11, (4, 6))
    loss = LigerFusedLinearSimPOLoss(beta=0.1, gamma=0.5, compute_nll_loss=False)(
        head.weight, hidden, tokens
    )[0]
    chosen, rejected = head(hidden).log_softmax(-1).gather(-1, tokens[..., None]).mean((1, 2)).chunk(2)
    expected = -nn.functional.logsigmoid(0.1 * (chosen - rejected) - 0.5).mean()
    close(loss, expected)
    close(*(torch.autograd.grad(each, head.weight)[0] for each in (loss, expected)))


def xformers():
    from xformers.ops import unbind

    x = torch.randn(2, 3)
    close(unbind(x, 1)[2], x.numpy()[:, 2])
