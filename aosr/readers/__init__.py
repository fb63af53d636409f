"""Reading files and folders: tables, pictures, arrays and TFDS sets."""
