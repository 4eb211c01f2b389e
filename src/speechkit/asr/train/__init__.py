"""Training a recogniser: its data, augmentation, loss and starting point."""
