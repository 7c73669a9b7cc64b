"""The demo: drills that a small model learns in minutes, and two models trained on them side by side."""
