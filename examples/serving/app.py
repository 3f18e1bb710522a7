"""A web service that answers the UTF-8 text of a request with its embedding. It needs sentence-transformers.

gunicorn app:application
curl --data 'How do ships find their way at night?' localhost:8000
"""

import json
from wsgiref.types import StartResponse, WSGIEnvironment

from sentence_transformers import SentenceTransformer

MAX_BYTES = 100_000

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


def answer(body: bytes) -> tuple[str, dict[str, object]]:
    if len(body) > MAX_BYTES:
        return "413 Content Too Large", {"error": f"the text has over {MAX_BYTES} bytes"}
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        return "400 Bad Request", {"error": "the text is not UTF-8"}
    if not text.strip():
        return "400 Bad Request", {"error": "send the text as the body of a POST"}
    if len(model.tokenizer(text, verbose=False)["input_ids"]) > model.max_seq_length:
        return "413 Content Too Large", {"error": f"the model reads at most {model.max_seq_length} tokens"}
    return "200 OK", {"embedding": model.encode(text).tolist()}


def application(request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    status, reply = answer(request["wsgi.input"].read(MAX_BYTES + 1))
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps(reply).encode()]
