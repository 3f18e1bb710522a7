"""spacy-transformers and thinc: a spaCy pipeline gets token vectors from MiniLM, and thinc wraps a module."""

import json

import spacy
import torch
from thinc.api import PyTorchWrapper

torch.manual_seed(0)
nlp = spacy.blank("en")
nlp.add_pipe("transformer", config={"model": {"name": "sentence-transformers/all-MiniLM-L6-v2"}})
nlp.initialize()
vectors = nlp("The keeper climbed the stairs.")._.trf_data.tensors[0][0]
result, backward = PyTorchWrapper(torch.nn.Linear(384, 3))(vectors, is_train=True)
print(
    json.dumps([*(vectors**2).sum(1).tolist(), float(abs(result).sum()), float(abs(backward(result)).sum())])
)
