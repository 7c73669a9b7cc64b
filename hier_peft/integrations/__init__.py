"""Plug-ins for other training frameworks, which make the flow loss or the reward one of their settings."""
