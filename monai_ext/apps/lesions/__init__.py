"""Following lesions over visits."""
