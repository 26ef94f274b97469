"""What a model sees: schemas, forgiving arguments, results as text."""
