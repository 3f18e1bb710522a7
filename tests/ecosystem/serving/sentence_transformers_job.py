"""sentence-transformers: embeds, searches and reranks with published MiniLM models."""

import json

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer, util

torch.manual_seed(0)
query = "What warns ships of rocks?"
texts = [
    "A lighthouse guides ships at night.",
    "Buoys mark the channel into the harbour.",
    "Fog horns sound at sea.",
]
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
[hits] = util.semantic_search(
    model.encode(query, convert_to_tensor=True), model.encode(texts, convert_to_tensor=True)
)
ranks = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu").predict(
    [(query, text) for text in texts]
)
print(json.dumps([float(v) for hit in hits for v in hit.values()] + ranks.tolist()))
