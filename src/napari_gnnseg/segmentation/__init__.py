"""From one image or volume to a scored graph, and from that graph to labels."""
