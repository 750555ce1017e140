"""Sources of images, prepared arrays and splits. No torch."""
