"""Accumulates classification, regression, image and retrieval metrics over batches."""

import json

import torch
from torchmetrics import MetricCollection, classification, image, regression, retrieval

torch.manual_seed(0)
classes = MetricCollection(
    [
        classification.MulticlassAccuracy(4),
        classification.MulticlassF1Score(4),
        classification.MulticlassAUROC(4),
        classification.MulticlassAveragePrecision(4, thresholds=20),
        classification.MulticlassCalibrationError(4),
        classification.MulticlassMatthewsCorrCoef(4),
    ]
)
values = MetricCollection(
    [
        regression.R2Score(),
        regression.PearsonCorrCoef(),
        regression.SpearmanCorrCoef(),
        regression.MeanAbsoluteError(),
    ]
)
pictures = MetricCollection(
    [image.StructuralSimilarityIndexMeasure(data_range=1.0), image.PeakSignalNoiseRatio(data_range=1.0)]
)
ranking = retrieval.RetrievalNormalizedDCG()
for _ in range(3):
    labels = torch.randint(4, (50,))
    classes((torch.randn(50, 4) + 1.5 * torch.eye(4)[labels]).softmax(1), labels)
    truth = torch.randn(50)
    values(truth + 0.5 * torch.randn(50), truth)
    clean = torch.rand(2, 3, 24, 24)
    pictures((clean + 0.1 * torch.randn_like(clean)).clamp(0, 1), clean)
    ranking(torch.rand(50), torch.randint(2, (50,)), indexes=torch.randint(5, (50,)))
results = [
    value.item() for group in (classes, values, pictures) for _, value in sorted(group.compute().items())
]
print(json.dumps([*results, ranking.compute().item()]))
