"""Reading and writing file formats: Keras, ONNX, arrays, images and workbooks."""
