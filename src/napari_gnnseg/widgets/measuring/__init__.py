"""The widgets that measure, score and export any Labels layer."""
