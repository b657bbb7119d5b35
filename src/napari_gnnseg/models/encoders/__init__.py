"""The encoders, which turn an image into features at several scales."""
