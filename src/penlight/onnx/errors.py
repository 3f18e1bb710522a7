"""What an export raises and warns of."""


class OnnxExporterError(RuntimeError):
    """The model cannot be written as an ONNX graph."""


class UnsupportedOperatorError(OnnxExporterError):
    """An op, or this use of it, has no form in ONNX at the chosen opset."""


class OnnxExporterWarning(UserWarning):
    """The graph differs from the model in a way that the message names."""
