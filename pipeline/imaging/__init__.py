"""Reading, preprocessing, comparing and drawing on images."""
