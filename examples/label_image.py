"""Says what a picture shows, with a model trained on ImageNet. It needs timm.

python -m penlight run examples/label_image.py PICTURE [--model NAME]
"""

import argparse
import sys

import timm
import torch
from PIL import Image
from timm.data import ImageNetInfo, create_transform, infer_imagenet_subset, resolve_model_data_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    options = parser.parse_args()
    try:
        picture = Image.open(options.picture).convert("RGB")
        model = timm.create_model(options.model, pretrained=True).eval()
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    if (subset := infer_imagenet_subset(model)) is None:
        sys.exit(f"error: {options.model} does not predict ImageNet's classes")

    prepare = create_transform(**resolve_model_data_config(model))
    with torch.inference_mode():
        best = model(prepare(picture).unsqueeze(0))[0].softmax(0).topk(5)
    classes = ImageNetInfo(subset)
    for probability, index in zip(best.values.tolist(), best.indices.tolist()):
        print(f"{probability:6.1%}  {classes.index_to_description(index)}")


if __name__ == "__main__":
    main()
