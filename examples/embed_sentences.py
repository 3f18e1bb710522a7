"""Ranks sentences by how near their meaning is to a query's. It needs transformers.

python -m penlight run examples/embed_sentences.py [QUERY [SENTENCE ...]] [--model NAME_OR_FOLDER]
"""

import argparse
import sys

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "A lighthouse warns sailors of rocks in the dark.",
    "Interest rates fell for the third month running.",
    "The cat has gone to sleep on my keyboard.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query", nargs="?", default="How do ships find their way at night?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()
    try:
        tokenizer, model = (
            AutoTokenizer.from_pretrained(options.model),
            AutoModel.from_pretrained(options.model),
        )
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot load {options.model}: {error}")

    inputs = tokenizer(
        [options.query, *options.sentences], padding=True, truncation=True, return_tensors="pt"
    )
    with torch.inference_mode():
        tokens = model(**inputs).last_hidden_state
    embeddings = F.normalize((tokens * inputs["attention_mask"].unsqueeze(-1)).sum(1))
    similarities = embeddings[1:] @ embeddings[0]
    for index in similarities.argsort(descending=True).tolist():
        print(f"{similarities[index]:6.3f}  {options.sentences[index]}")


if __name__ == "__main__":
    main()
