"""ONNX files. The engine's operations are translated, so any layer made of them exports."""
