"""What people register for. Each job is a short program over a `Batch`, and `monai_ext` exports its function."""
