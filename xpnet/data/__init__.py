"""From data as users hold it to checked, contiguous matrices, and how their columns are scaled."""
