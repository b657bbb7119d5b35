"""Training the shipped models from scratch, for ``gnnseg train --recipe``."""
