"""Reading tables, image files and TFDS sets into arrays, and the paper's test sets."""

import lazy_loader

_EXPORTS = {
  "images.image_files": ("read_images",),
  "images.pipelines": ("load_images",),
  "images.unknown_sets": ("noise", "noisy_background", "omniglot"),
  "tables.reading": ("read_table",),
}
__getattr__, __dir__, __all__ = lazy_loader.attach("aosr", submod_attrs=_EXPORTS)
