"""Parts of a formula as columns of nested queries, so that each is written and worked out once."""

import re
from collections import defaultdict

from duckmine.models.sql.formulas import require_short


class NamedParts:
    """Names parts such as inputs and trees. Each is in the first of the `layers` after the parts that it mentions."""

    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._characters = 0
        self.layers: dict[int, dict[str, str]] = defaultdict(dict)

    def __len__(self) -> int:
        return sum(map(len, self.layers.values()))

    def name(self, sql: str) -> str:
        layer = 1 + max(map(int, re.findall(rf"part(\d+)_\d+_{self._tag}", sql)), default=0)
        self._characters += 0 if sql in self.layers[layer] else len(sql)
        require_short(self._characters)
        return self.layers[layer].setdefault(sql, f"part{layer}_{len(self.layers[layer])}_{self._tag}")

    def subquery(self, sql: str, fence: str) -> str:
        """Gives `sql` as a scalar subquery. The `fence` keeps a database from inlining the parts again."""
        source = ""
        for number, layer in sorted(self.layers.items()):
            columns = ["*"] * bool(source) + [f"{part} AS {name}" for part, name in layer.items()]
            source = f" FROM (SELECT {', '.join(columns)}{source}{fence}) AS layer{number}"
        return f"(SELECT {sql}{source})"
