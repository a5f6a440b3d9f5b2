"""What a run leaves behind: model file, summary, figures and TensorBoard events."""
