"""Each library's main paths, on tiny models and data."""

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import timm
import timm.optim
import timm.utils
import torch
import torchvision
import transformers
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from tests.libraries import tiny


def test_safetensors_both_ways(tmp_path):
    arrays = {"matrix": np.arange(6, dtype=np.float32).reshape(2, 3), "flags": np.array([True, False])}
    safetensors.numpy.save_file(arrays, tmp_path / "a")
    tensors = safetensors.torch.load_file(tmp_path / "a")
    assert safetensors.torch.save(tensors) == (tmp_path / "a").read_bytes()
    with safetensors.safe_open(tmp_path / "a", "pt") as file:
        assert file.get_slice("matrix")[1:, :2].tolist() == [[3, 4]]
    halves = {"x": tensors["matrix"].bfloat16()}
    torch.testing.assert_close(safetensors.torch.load(safetensors.torch.save(halves)), halves)


def test_load_reads_a_safetensors_path(tmp_path):
    state = {"w": torch.ones(2), "half": torch.arange(3).bfloat16()}
    safetensors.torch.save_file(state, tmp_path / "m.safetensors")
    torch.testing.assert_close(torch.load(tmp_path / "m.safetensors"), state, rtol=0, atol=0)


def test_mapped_weights_survive_saving_over_their_file(tmp_path):
    values, path = torch.arange(100_000.0), tmp_path / "m.safetensors"
    safetensors.torch.save_file({"a": values, "b": -values}, path)
    state = safetensors.torch.load_file(path)
    safetensors.torch.save_file({"b": state["b"]}, path)
    assert torch.equal(state["a"], values)
    assert torch.equal(safetensors.torch.load_file(path)["b"], -values)


@pytest.mark.parametrize("name", ["llama", "gpt2", "t5"])
def test_quantised_models_generate_save_and_load(name, tmp_path):
    config = tiny.shrunk(transformers.AutoConfig.for_model(name, decoder_start_token_id=0))
    kind = transformers.AutoModelForSeq2SeqLM if name == "t5" else transformers.AutoModelForCausalLM
    model, other = (kind.from_config(config).eval() for _ in range(2))
    tokens = torch.arange(3, 9)[None]
    expected = model(tokens, labels=tokens).logits
    for twin in (torch.ao.quantization.quantize_dynamic(model), torch.quantize_weights(model)):
        assert 0 < (twin(tokens, labels=tokens).logits - expected).norm() < 0.05 * expected.norm()
        assert twin.generate(tokens, min_new_tokens=3, max_new_tokens=3, pad_token_id=0).shape[1] >= 4
    safetensors.torch.save_model(model, tmp_path / "m.safetensors")
    safetensors.torch.load_model(torch.quantize_weights(other), tmp_path / "m.safetensors")
    assert torch.equal(other(tokens, labels=tokens).logits, model(tokens, labels=tokens).logits)
    model.save_pretrained(tmp_path / "folder")
    with pytest.raises(RuntimeError, match="mismatch"):
        kind.from_pretrained(tmp_path / "folder")


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_generation_with_a_cache_is_generation_without(name):
    config = tiny.shrunk(transformers.AutoConfig.for_model(name))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for options in ({}, {"num_beams": 2}):
        cached, plain = (
            model.generate(**tiny.text(config), max_new_tokens=5, use_cache=use_cache, **options)
            for use_cache in (True, False)
        )
        assert cached.shape == (2, 17) and cached.equal(plain)


def test_trainer_learns_and_resumes(tmp_path):
    def train(**options):
        transformers.set_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(tiny.shrunk(transformers.LlamaConfig()))
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=20,
            save_steps=10,
            learning_rate=2e-2,
            activation_checkpointing=True,
            use_cpu=True,
        )
        data = [{"input_ids": row, "labels": row} for row in tiny.words()] * 8
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train(**options)
        return trainer.evaluate(data)["eval_loss"]

    loss = train()
    assert loss < 2
    assert train(resume_from_checkpoint=str(tmp_path / "checkpoint-10")) == pytest.approx(loss)


@pytest.mark.parametrize(
    "create",
    [
        lambda: timm.create_model("test_vit", num_classes=2, img_size=64),
        lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=2),
    ],
    ids=["timm", "torchvision"],
)
def test_vision_models_learn(create):
    model, images, labels = create(), tiny.floats(4, 3, 64, 64), torch.tensor([0, 1, 1, 0])
    optimizer, average = timm.optim.create_optimizer_v2(model, "lion", lr=1e-3), timm.utils.ModelEmaV3(model)
    for _ in range(12):
        optimizer.zero_grad()
        logits = model(images)
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        average.update(model, step=0)
    assert logits.argmax(1).equal(labels)
    torch.testing.assert_close(average.module.state_dict(), model.state_dict())


def test_images_pass_through_files_datasets_and_transforms(tmp_path):
    (tmp_path / "class").mkdir()
    image = torch.randint(256, (3, 8, 10)) / 255
    torchvision.utils.save_image(image, tmp_path / "class/a.png")
    assert Image.open(tmp_path / "class/a.png").size == (10, 8)
    prepare = transforms.Compose(
        [transforms.CenterCrop(6), transforms.ToTensor(), transforms.Normalize(0.5, 2)]
    )
    dataset = torchvision.datasets.ImageFolder(tmp_path, prepare)
    [(batch, labels)] = torch.utils.data.DataLoader(dataset, num_workers=1)
    torch.testing.assert_close((batch[0], labels.item()), ((image[:, 1:7, 2:8] - 0.5) / 2, 0))


def test_transforms_keep_boxes_with_their_image():
    image = tv_tensors.Image(torch.randint(256, (3, 8, 10), dtype=torch.uint8))
    boxes = tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(8, 10))
    image, boxes = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((16, 20)), v2.ColorJitter(0.5)])(
        image, boxes
    )
    assert (type(image), image.shape, boxes.tolist()) == (tv_tensors.Image, (3, 16, 20), [[14, 4, 18, 8]])
