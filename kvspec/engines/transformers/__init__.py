"""The continuous batching of Hugging Face transformers."""
