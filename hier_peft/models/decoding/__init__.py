"""A prompt to the tokens that a model in this process writes after it, by beam search or sampling."""
