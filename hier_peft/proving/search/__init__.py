"""The search for one proof, which `prove`, `fill` and the editor share."""
