"""`hier-peft mcp`: `fill` and `repair` as tools of a coding agent, with Lean kept warm."""
