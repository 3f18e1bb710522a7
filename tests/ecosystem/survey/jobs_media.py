"""Jobs of the packages for images and sound."""

import numpy as np
import torch
from common import close, learns, tone
from torch import nn


def timm():
    import timm

    model, x = timm.create_model("mobilenetv3_small_050", num_classes=2), torch.rand(4, 3, 32, 32)
    learns(model, lambda: nn.functional.cross_entropy(model(x), torch.arange(4) % 2), lr=1e-4)


def kornia():
    import kornia
    from scipy import ndimage

    x = torch.rand(1, 3, 16, 16)
    blurred = ndimage.gaussian_filter(x.numpy(), 1, radius=2, mode="mirror", axes=(2, 3))
    close(kornia.filters.gaussian_blur2d(x, (5, 5), (1.0, 1.0)), blurred)
    close(kornia.geometry.rotate(x, torch.tensor([90.0])), np.rot90(x.numpy(), axes=(2, 3)))
    close(kornia.augmentation.RandomHorizontalFlip(p=1)(x), x.numpy()[..., ::-1])


def albumentations():
    from albumentations import Compose, HorizontalFlip
    from albumentations.pytorch import ToTensorV2

    image = np.random.randint(256, size=(8, 8, 3), dtype=np.uint8)
    tensor = Compose([HorizontalFlip(p=1), ToTensorV2()])(image=image)["image"]
    close(tensor.float().mean((0, 1)), image.mean((0, 2))[::-1])


def effdet():
    import effdet

    config = effdet.get_efficientdet_config("efficientdet_d0")
    config.update(image_size=(128, 128), num_classes=2, max_detection_points=200)
    model, x = (
        effdet.DetBenchTrain(effdet.EfficientDet(config, pretrained_backbone=False)),
        torch.rand(2, 3, 128, 128),
    )
    target = {"bbox": torch.tensor([[[5.0, 5, 60, 70]]] * 2), "cls": torch.ones(2, 1)}
    learns(model, lambda: model(x, target)["loss"], 3)


def monai():
    from monai import data, losses, networks, transforms

    steps = [transforms.EnsureChannelFirst(channel_dim="no_channel"), transforms.Spacing((2.0, 2.0, 2.0))]
    volumes = data.Dataset(
        [data.MetaTensor(torch.rand(15, 15, 15)) for _ in range(2)], transforms.Compose(steps)
    )
    x, model = next(iter(data.DataLoader(volumes, batch_size=2))), networks.nets.UNet(3, 1, 2, (4, 8), (2,))
    learns(model, lambda: losses.DiceCELoss(to_onehot_y=True, softmax=True)(model(x), (x > 0.5).long()))
    close(data.decollate_batch(model(x))[1].affine.diagonal(), [2, 2, 2, 1])


def unstructured_inference():
    from PIL import Image
    from transformers import DetrImageProcessor, ResNetConfig, TableTransformerConfig
    from transformers import TableTransformerForObjectDetection as Detector
    from unstructured_inference.models.tables import UnstructuredTableTransformerModel, outputs_to_objects

    backbone = ResNetConfig(embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4, out_features=["stage4"])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 4, "num_labels": 6}
    Detector(TableTransformerConfig(backbone_config=backbone, **sizes)).save_pretrained("model")
    DetrImageProcessor().save_pretrained("model")
    (model := UnstructuredTableTransformerModel()).initialize("model")
    structure = model.get_structure(Image.new("RGB", (400, 20), "grey"))
    found = outputs_to_objects(structure, (400, 20), dict(enumerate("abcdefg")))
    close([each["score"] for each in found], structure.logits[0].softmax(-1).amax(-1))


def fvcore():
    from fvcore.nn import FlopCountAnalysis

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
    counts = FlopCountAnalysis(model, torch.rand(1, 3, 8, 8)).by_module()
    assert counts == {"": 144 * 29, "0": 144 * 27, "1": 0, "2": 0, "3": 144 * 2}, counts


def ultralytics_thop():
    import thop

    counts = thop.profile(nn.Sequential(nn.Conv2d(3, 4, 3, bias=False)), (torch.rand(1, 3, 8, 8),))
    assert counts == (144 * 27, 108), counts


def torchcodec():
    import soundfile
    from torchcodec.decoders import AudioDecoder

    soundfile.write("tone.wav", tone(440).numpy() / 2, 8000)
    close(AudioDecoder("tone.wav").get_all_samples().data[0], tone(440) / 2, 1e-3)


def pyannote_audio():
    from pyannote.audio import Inference
    from pyannote.audio.core.task import Problem, Resolution, Specifications
    from pyannote.audio.models.segmentation import PyanNet

    model, sound = PyanNet(), torch.randn(1, 16000)
    model.specifications = Specifications(
        Problem.MULTI_LABEL_CLASSIFICATION, Resolution.FRAME, 1.0, classes=["a", "b"]
    )
    model.build()
    scores = Inference(model, window="whole")({"waveform": sound, "sample_rate": 16000})
    close(scores, model(sound[None])[0])
    learns(model.train(), lambda: model(sound[None]).mean(), 3)


def julius():
    import julius

    close(julius.lowpass_filter(tone(100) + tone(3000), 0.1)[99:-99], tone(100)[99:-99], 0.01)
    close(julius.resample_frac(tone(100), 2, 1)[99:-99], tone(200, 4000)[99:-99], 0.01)


def torch_audiomentations():
    from torch_audiomentations import Compose, Gain, LowPassFilter

    augment = Compose([Gain(20, 20.001, p=1), LowPassFilter(800, 900, p=1)])
    got = augment((tone(100) + tone(3000)).expand(2, 1, -1), sample_rate=8000)
    close(got[1, 0, 99:-99] / 10, tone(100)[99:-99], 0.01)


def torch_pitch_shift():
    from torch_pitch_shift import pitch_shift

    higher = pitch_shift(tone(440)[None, None], 12, 8000)
    assert abs(np.abs(np.fft.rfft(higher.numpy())).argmax() - 880) < 5


def asteroid_filterbanks():
    from asteroid_filterbanks import make_enc_dec

    encode, decode = make_enc_dec("stft", 64, 64, stride=32)
    close(decode(encode(tone(440)[None, None]))[0, 0, 64:-64], tone(440)[64:-64], 1e-3)
