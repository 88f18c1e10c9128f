"""A finished model as one ONNX file, from raw bars to the position."""
