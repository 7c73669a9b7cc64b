"""Plug-ins for other training frameworks, which make the flow loss a setting in their YAML."""
