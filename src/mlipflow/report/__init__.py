"""What a study hands back: JSON, tables, figures, HTML and model cards."""
