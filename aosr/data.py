"""Reading tables, image files and TFDS sets into arrays, and the paper's test sets."""

from aosr import lazy

_EXPORTS = {
  "images.image_files": ("read_images",),
  "images.pipelines": ("load_images",),
  "images.protocols": ("noise", "noisy_background", "omniglot"),
  "tables.reading": ("read_table",),
}
__all__, __getattr__, __dir__ = lazy.attach("aosr", _EXPORTS)
