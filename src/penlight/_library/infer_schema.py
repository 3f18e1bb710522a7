"""The module that libraries import `infer_schema` from."""

from penlight._aten.inference import infer_schema as infer_schema
