"""The speed suite: each entry builds one step of a job that people run on a CPU."""

import models
import steps
from steps import floats, integers
from torch import nn

WORKLOADS = {
    "small-ops": lambda: steps.small_ops(16),
    "strided-ops": lambda: steps.strided_ops(16, 64, 56, 56),
    "matmul": lambda: steps.product(1024, 1024, 1024),
    "mlp-train": lambda: steps.training(models.mlp(8, 64, 64, 4), floats(64, 8), integers(4, 64), "Adam"),
    "cnn-train": lambda: steps.training(
        models.digit_cnn(32, 28), floats(64, 1, 28, 28), integers(10, 64), "Adam"
    ),
    "resnet20-train": lambda: steps.training(
        models.resnet((16, 32, 64), 3, 10, False), floats(32, 3, 32, 32), integers(10, 32), "SGD"
    ),
    "resnet18-infer": lambda: steps.inference(
        models.resnet((64, 128, 256, 512), 2, 1000, True), floats(1, 3, 224, 224)
    ),
    "mobile-infer": lambda: steps.inference(
        models.mobile_net((16, 24, 24, 32, 32, 64, 64, 96, 96), 3), floats(1, 3, 224, 224)
    ),
    "conv-double-backward": lambda: steps.gradient_penalty(models.autoencoder(32), floats(16, 3, 32, 32)),
    "lstm-train": lambda: steps.training(
        models.Tagger(nn.LSTM(200, 200, 2), 1000), integers(1000, 35, 20), integers(1000, 35, 20), "SGD"
    ),
    "gru-train": lambda: steps.training(
        models.Tagger(nn.GRU(32, 64, bidirectional=True), 50),
        integers(50, 100, 16),
        integers(50, 100, 16),
        "Adam",
    ),
    "lstm-stream": lambda: steps.streaming(nn.LSTM(64, 128, 2), 100),
    "gpt-train": lambda: steps.training(
        models.Transformer(65, 128, 4, 4, True), integers(65, 12, 64), integers(65, 12, 64), "AdamW"
    ),
    "gpt-decode": lambda: steps.decoding(models.Transformer(8000, 384, 6, 6, True), 32, 16),
    "encoder-infer": lambda: steps.inference(
        models.Transformer(100, 384, 12, 6, False), integers(100, 4, 128)
    ),
}
