"""Reading tables, image files and TFDS sets into arrays, and the paper's test sets."""

from aosr import lazy

_EXPORTS = {
  "images": ("read_images",),
  "pipelines": ("load_images",),
  "protocols": ("noise", "noisy_background", "omniglot"),
  "tables": ("read_table",),
}
__all__, __getattr__, __dir__ = lazy.attach(__name__, _EXPORTS)
