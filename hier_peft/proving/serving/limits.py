"""What the server takes. The manual states each of these."""

DEFAULT_PORT = 23337
KEY_VARIABLE = "HIER_PEFT_SERVE_KEY"
MAX_BODY_BYTES = 2 * 2**20
"""llmstep sends all of the file above the cursor."""
MAX_TEXT_CHARACTERS = 50_000
MAX_PREFIX_CHARACTERS = 500
MAX_TACTIC_CHARACTERS = 5000
MAX_SIMPLER_FORMS = 200
SECONDS_FOR_BODY = 10.0
