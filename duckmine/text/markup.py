"""Takes out of a text what its writer did not say: markup, links, e-mail addresses and @names."""

from __future__ import annotations

import html.entities
import re

from duckmine.encode.arrow import one_array
from duckmine.runtime.lazy import pa, pc
from duckmine.runtime.threads import parallel_blocks

ADDRESS = r"(?:https?://|www\.)\S+|[\pL\pN._+-]*@[\pL\pN_]+(?:[.-][\pL\pN_]+)*|[a-z0-9.-]+\.(?:com|org|net)\b(?:/\S*)?"
"""A link, an e-mail address or an @name, in lower case."""

_HINT = r"[<&@\[]|://|\.[a-zA-Z]{2}"  # a text without any of these is left alone
_ENTITY = re.compile(r"&(?:amp;)*(#?\w+;)")
_ATTRIBUTES = r"(?:\s[^<>]*=[^<>]*)?\s*/?>"  # "a <b and c> d" is no tag
_STYLING = rf"</?(?:a|b|i|u|em|strong|span|font|mark|small){_ATTRIBUTES}|\[/?[biu]\]"
_REST = "|".join(
    [
        r"<script\b.*?</script>|<style\b.*?</style>|<!--.*?-->|<[!?][a-z][^<>]*>",
        rf"</?[a-z][\w:-]*{_ATTRIBUTES}",
        r"\[/?(?:url|img|quote|code|color|size|list)(?:=[^\]]*)?\]",
        r"\bRT @\w+|[a-z]+://\S+|[a-z0-9.-]+\.[a-z]{2,3}/\S+",
        ADDRESS,
    ]
)
_BLOCK = 4096


def without_markup(text: pa.Array) -> pa.Array:
    """What is taken out leaves a full stop, which no phrase crosses. A tag that only styles words leaves a space."""
    blocks = parallel_blocks(lambda start, stop: _cleaned(text[start:stop]), len(text), _BLOCK)
    return one_array(pa.chunked_array(blocks, text.type))


def _cleaned(text: pa.Array) -> pa.Array:
    is_suspect = pc.match_substring_regex(text, _HINT).fill_null(False)
    if not is_suspect.true_count:
        return text
    suspects = pa.array([_ENTITY.sub(_character, each) for each in text.filter(is_suspect).to_pylist()], text.type)
    suspects = pc.replace_substring_regex(suspects, f"(?i){_STYLING}", " ")
    suspects = pc.replace_substring_regex(suspects, f"(?is){_REST}", " . ")
    return pc.replace_with_mask(text, is_suspect, suspects)


def _character(entity: re.Match) -> str:
    """Text that was escaped twice has `&amp;quot;`. `html.unescape` alone would also change `&notes`."""
    name = entity[1]
    is_known = name in html.entities.html5 or (name.startswith("#") and len(name) < 10)
    return html.unescape("&" + name) if is_known else "&" + name
