"""docling-ibm-models: a small random TableFormer encodes a picture of a table and scores its structure."""

import json

import torch
from docling_ibm_models.tableformer_v2.model import TableFormerV2, TableFormerV2Config

torch.manual_seed(0)
model = TableFormerV2(TableFormerV2Config(embed_dim=64, num_heads=2, ff_dim=128, data_cells=[4, 5])).eval()
with torch.no_grad():
    memory = model.encode_images(torch.rand(1, 3, 96, 96))
    tokens = torch.tensor([[2, 4, 5, 6, 4]])
    result = model(
        input_ids=tokens, attention_mask=torch.ones_like(tokens), encoder_outputs=memory, return_dict=True
    )
print(json.dumps(result.logits[0, -1].softmax(0).tolist() + (1 + result.predicted_bboxes).flatten().tolist()))
