"""The one graph that fx, export, TorchScript and ONNX share. `fx.Graph` and `fx.Node` are its public face."""
