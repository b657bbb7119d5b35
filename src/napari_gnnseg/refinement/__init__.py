"""Cleaning masks over space and time. Arrays are (T, Z, Y, X), with one plane along Z for a flat movie."""
