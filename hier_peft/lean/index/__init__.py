"""What a project offers a goal: its definitions, its lemmas and its earlier steps. Imports no torch."""
