"""The outcome log: what was asked and answered, what people made of it, and how it scored."""
