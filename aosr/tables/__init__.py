"""Tables: reading their files, and what each cell means, for every runtime."""
