"""Reading tables, image files and TFDS sets into arrays, and the paper's test sets."""

import lazy_loader

_EXPORTS = {
  "readers.image_files": ("read_images",),
  "readers.pipelines": ("load_images",),
  "readers.unknown_sets": ("noise", "noisy_background", "omniglot"),
  "readers.reading": ("read_table",),
}
__getattr__, __dir__, __all__ = lazy_loader.attach("aosr", submod_attrs=_EXPORTS)
