"""A fitted model as SQL or as an ONNX graph: one description, and two printers."""
