name: export
about: Write a model as one ONNX file, from bars to position.
