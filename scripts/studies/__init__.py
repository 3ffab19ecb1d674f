"""The variants of each paper's ablation, and how their results are shown."""
