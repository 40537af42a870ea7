"""Adapts a Hugging Face chat template to LiteRT-LM, which renders it with MiniJinja."""

# LiteRT-LM gives each message's content as a list of parts, where templates expect a string.
_JOIN_PARTS = """\
{%- set tensorkiln = namespace(messages=[]) -%}
{%- for each in messages -%}
{%- set has_parts = each.content and each.content is not string -%}
{%- set content = each.content | map(attribute="text") | join if has_parts else each.content -%}
{%- set tensorkiln.messages = tensorkiln.messages + [dict(each, content=content)] -%}
{%- endfor -%}
{%- set messages = tensorkiln.messages %}
"""


def for_litert_lm(template: str) -> str:
    """Returns a template that makes the same prompt of messages as LiteRT-LM gives them."""
    return _JOIN_PARTS + template
