"""Continues a text, or answers it, with a published language model. It needs transformers and jinja2.

python -m penlight run examples/generate_text.py "Why is the sky blue?" [--model NAME_OR_FOLDER] [--bits 4]
"""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="What is a lighthouse for?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=60, help="the most tokens to write")
    parser.add_argument(
        "--seed", type=int, help="sample with this seed, rather than take the likeliest token"
    )
    parser.add_argument("--bits", type=int, choices=(8, 4), help="quantise the weights of the linear layers")
    options = parser.parse_args()
    if not options.prompt or options.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")
    try:
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot load {options.model}: {error}")
    if options.bits:
        model = torch.quantize_weights(model, bits=options.bits)

    if tokenizer.chat_template:
        chat = [{"role": "user", "content": options.prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer(options.prompt, return_tensors="pt")
    torch.manual_seed(options.seed or 0)
    model.generate(
        **inputs,
        max_new_tokens=options.tokens,
        do_sample=options.seed is not None,
        pad_token_id=tokenizer.eos_token_id,
        streamer=TextStreamer(tokenizer, skip_prompt=bool(tokenizer.chat_template), skip_special_tokens=True),
    )


if __name__ == "__main__":
    main()
