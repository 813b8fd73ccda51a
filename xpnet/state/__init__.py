"""All that a network knows: its checkpoint, and the forms in which that is stored and shared."""
