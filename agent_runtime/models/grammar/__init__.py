"""Turns JSON Schemas into grammars in llguidance's Lark syntax."""
