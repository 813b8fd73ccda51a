"""What a model knows, and its stored forms."""
