"""Images: files, data sources such as TFDS sets, and rows that stay on disk."""
