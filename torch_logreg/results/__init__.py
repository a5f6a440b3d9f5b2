"""What a fit returns: a predictor, its summary, and its file."""
