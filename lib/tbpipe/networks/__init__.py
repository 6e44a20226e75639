"""Architectures, augmentation and the training loop. Nothing here reads an image file."""
