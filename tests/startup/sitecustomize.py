"""Run first by each Python that a test starts."""

import atexit
import gc
import os

# The libraries make millions of objects that never die, and scanning those takes a fifth of the time to load them.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

if __name__ == "sitecustomize" and os.environ.get("TEST_FORK_SERVER"):
    import forking

    forking.hand_over()
