"""Tiny random models of each library, and what is computed with them. It runs under PyTorch and penlight."""

import importlib
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.auto import modeling_auto

VOCABULARY, IMAGE_SIZE, MOST_PARAMETERS = 96, 64, 45_000_000
SIZES = {
    VOCABULARY: "vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size vocab_size_per_layer_input",
    IMAGE_SIZE: "image_size",
    64: "max_position_embeddings n_positions max_target_positions",
    48: """intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim hidden_dim ffn_hidden_size
        dim_feedforward d_inner""",
    32: "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size word_embed_proj_dim projection_dim",
    16: """head_dim d_kv d_head moe_intermediate_size shared_expert_intermediate_size kv_lora_rank q_lora_rank
        v_head_dim rotary_dim num_conv_pos_embeddings mamba_d_state linear_key_head_dim linear_value_head_dim
        max_source_positions
        mamba_chunk_size hidden_size_per_layer_input""",
    8: "qk_rope_head_dim qk_nope_head_dim sliding_window num_queries",
    4: "num_experts num_local_experts n_routed_experts",
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
        num_attention_heads n_head n_heads num_heads num_key_value_heads encoder_attention_heads
        decoder_attention_heads num_experts_per_tok eos_token_id""",
    1: "n_group topk_group first_k_dense_replace bos_token_id decoder_start_token_id",
    0: "pad_token_id",
}
SMALL = {name: size for size, names in SIZES.items() for name in names.split()}
SMALL_LISTS = {"image_size": IMAGE_SIZE, "conv_dim": 16, "depths": 1}
NEEDED = ("vocab_size", "num_experts_per_tok", "n_routed_experts", "pad_token_id")  # even if None by default
SPECIAL = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "mamba2": {"head_dim": 32, "n_groups": 1, "chunk_size": 8},
    "qwen3_next": {"num_hidden_layers": 4},
    "qwen3_5_text": {"num_hidden_layers": 4},
    "recurrent_gemma": {"num_hidden_layers": 3, "lru_width": 32},
}


def floats(*shape):
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape).astype(np.float32))


def words(length=12):
    return torch.from_numpy(np.random.default_rng(length).integers(3, VOCABULARY, (2, length)))


def text(config):
    mask = torch.ones(2, 12, dtype=torch.long)
    mask[1, :3] = 0
    return {"input_ids": words(), "attention_mask": mask}


def image(config):
    return {"pixel_values": floats(2, 3, IMAGE_SIZE, IMAGE_SIZE)}


def sound(config):
    if config.model_type == "audio-spectrogram-transformer":
        return {"input_values": floats(2, config.max_length, config.num_mel_bins)}
    if config.model_type == "whisper":
        return {"input_features": floats(2, config.num_mel_bins, 2 * config.max_source_positions)}
    return {"input_values": floats(2, 4000)}


def main_input(config):
    name = transformers.MODEL_MAPPING[type(config)].main_input_name
    return {"input_ids": text, "pixel_values": image}.get(name, sound)(config)


# For each task: its Auto class, the table of its architectures, its inputs and its labels.
TASKS = {
    "causal": ("CausalLM", "CAUSAL_LM", text, words),
    "masked": ("MaskedLM", "MASKED_LM", text, words),
    "seq2seq": ("Seq2SeqLM", "SEQ_TO_SEQ_CAUSAL_LM", text, partial(words, 5)),
    "image": ("ImageClassification", "IMAGE_CLASSIFICATION", image, lambda: torch.tensor([0, 1])),
    "detection": ("ObjectDetection", "OBJECT_DETECTION", image, None),
    "segmentation": ("SemanticSegmentation", "SEMANTIC_SEGMENTATION", image, None),
    "depth": ("DepthEstimation", "DEPTH_ESTIMATION", image, None),
    "image-text": (
        "ZeroShotImageClassification",
        "ZERO_SHOT_IMAGE_CLASSIFICATION",
        lambda config: text(config) | image(config),
        None,
    ),
    "ctc": ("CTC", "CTC", sound, partial(words, 3)),
    "audio": ("AudioClassification", "AUDIO_CLASSIFICATION", sound, lambda: torch.tensor([0, 1])),
    "speech": ("SpeechSeq2Seq", "SPEECH_SEQ_2_SEQ", sound, partial(words, 5)),
    "base": ("", "", main_input, None),  # the architectures that have none of the tasks above
}


def shrunk(config):
    """A configuration of the same class, with the usual sizes made small."""
    changes = {}
    for name, value in vars(config).items():
        if name in SMALL and (type(value) is int or name in NEEDED):
            changes[name] = SMALL[name]
        elif name in SMALL_LISTS and isinstance(value, list | tuple):
            changes[name] = [SMALL_LISTS[name]] * len(value)
        elif isinstance(value, transformers.PreTrainedConfig) and name != "backbone_config":
            changes[name] = shrunk(value).to_dict()
    if "qk_rope_head_dim" in changes:
        changes.pop("head_dim", None)
    return type(config)(**changes | SPECIAL.get(config.model_type, {}))


@torch.no_grad()
def disturbed(model):
    """Weights that start equal hide faults, and make ties, which top-k may break either way."""
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.numel() and parameter.min() == parameter.max():
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return model


def gradients(model, loss):
    loss.backward()
    norms = [parameter.grad.double().norm() for parameter in model.parameters() if parameter.grad is not None]
    return torch.stack(norms)


def main_output(output):
    if torch.is_tensor(output):
        return output
    if isinstance(output, tuple | list):
        return main_output(output[0])
    return output["logits"] if "logits" in output else main_output(list(output.values()))


def transformers_steps(task, name, folder, recording):
    stem, _, make_inputs, labels = TASKS[task]
    auto = getattr(transformers, f"AutoModelFor{stem}" if stem else "AutoModel")
    config = shrunk(transformers.AutoConfig.for_model(name))
    if config.is_encoder_decoder:
        config.decoder_start_token_id = 1
    with torch.device("meta"):
        if auto.from_config(config).num_parameters() > MOST_PARAMETERS:
            raise ValueError("the configuration does not shrink")
    fresh = auto.from_config(config)
    if recording:
        disturbed(fresh).save_pretrained(folder)
    model, inputs = auto.from_pretrained(folder, dtype=torch.float32), make_inputs(config)
    given = inputs | ({"labels": labels()} if labels else {})

    def backward():
        output = model(**given)
        return gradients(model, output.loss if labels else main_output(output).square().mean())

    def bfloat16():
        halves = {
            key: value.bfloat16() if value.is_floating_point() else value for key, value in given.items()
        }
        return main_output(auto.from_pretrained(folder, dtype=torch.bfloat16)(**halves))

    def saved():
        with tempfile.TemporaryDirectory() as again:
            model.save_pretrained(again)
            return torch.tensor([float(value.double().sum()) for _, value in sorted(weights(again).items())])

    steps = {"forward": lambda: main_output(model(**given)), "backward": backward, "save": saved}
    if task in ("causal", "seq2seq", "speech"):
        generate = partial(model.generate, **inputs, max_new_tokens=4, do_sample=False)
        steps["greedy"], steps["beams"] = generate, partial(generate, num_beams=2)
        steps["sampling"] = partial(generate, do_sample=True, top_k=20, top_p=0.9)
    return steps | {"bfloat16": bfloat16}


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def vision_steps(model, size, folder, recording):
    if recording:
        folder.mkdir(parents=True, exist_ok=True)
        state = {key: value.clone().contiguous() for key, value in disturbed(model).state_dict().items()}
        save_file(state, folder / "model.safetensors")
    state = model.state_dict()  # it carries the layers' versions
    state.update(weights(folder))
    model.load_state_dict(state)
    images = floats(2, 3, size, size)
    return {
        "forward": torch.no_grad()(lambda: main_output(model.eval()(images))),
        "backward": lambda: gradients(model, main_output(model.eval()(images)).square().mean()),
        "training": lambda: training_step(model, images),
    }


def training_step(model, images):
    """Only the shape of the result is kept, since the two libraries drop different elements."""
    output = main_output(model.train()(images))
    assert gradients(model, output.square().mean()).isfinite().all()
    return torch.tensor(output.shape)


def steps(case, folder, recording):
    """The functions to compare for a case such as `causal/gpt2`, `timm/resnet18` or `torchvision/alexnet`."""
    kind, name = case.split("/")
    if kind in TASKS:
        return transformers_steps(kind, name, folder, recording)
    library = importlib.import_module(kind)
    if kind == "torchvision":
        options = (
            {"weights_backbone": None}
            if name in library.models.list_models(library.models.segmentation)
            else {}
        )
        size = {"inception_v3": 299}.get(name, 224 if name.startswith(("vit", "maxvit")) else IMAGE_SIZE)
        return vision_steps(
            library.models.get_model(name, num_classes=10, **options), size, folder, recording
        )
    model = library.create_model(name, num_classes=10)
    size = model.pretrained_cfg["input_size"][-1]
    is_fixed = model.pretrained_cfg.get("fixed_input_size") or model.pretrained_cfg.get("min_input_size")
    return vision_steps(model, size if is_fixed else 96, folder, recording)


def transformers_cases():
    tables = {
        task: getattr(modeling_auto, f"MODEL_FOR_{row[1]}_MAPPING_NAMES")
        for task, row in TASKS.items()
        if row[1]
    }
    tables["base"] = sorted(set(modeling_auto.MODEL_MAPPING_NAMES).difference(*tables.values()))
    return [f"{task}/{name}" for task, table in tables.items() for name in table]
