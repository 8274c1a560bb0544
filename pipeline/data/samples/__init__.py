"""From a folder's index to training samples: the built-in datasets' base classes, targets and augmentation."""
