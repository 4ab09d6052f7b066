"""The ops, on every device, against plain loops, finite differences, PyTorch and ONNX."""
