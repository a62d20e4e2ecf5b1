"""What a job cost beside its peers, whether that meets its target, and both as rows of a Markdown table."""

from dataclasses import dataclass, field

FLOOR_TARGET = 0.5
"""A cheap call may take twice as long as a function that does nothing."""

HEADINGS = ["job", "duckmine, s", "peak MB", "peer", "peer, s", "peak MB", "ratio", "same answer", "target"]


@dataclass
class Cost:
    seconds: float
    megabytes: float | None

    def cells(self):
        return [f"{self.seconds:.3f}", "" if self.megabytes is None else f"{self.megabytes:,.0f}"]


@dataclass
class Peer:
    """`agrees` is None for a peer that answers a looser question."""

    name: str
    cost: Cost
    agrees: bool | None


@dataclass
class Result:
    """`missing` names the packages for lack of which a peer, or the whole job, did not run."""

    name: str
    target: float | None
    ours: Cost | None = None
    floor: Cost | None = None
    most_seconds: float | None = None
    peers: list[Peer] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    @property
    def rival(self):
        """The fastest peer that answers the same question. The target is held against it."""
        exact = [peer for peer in self.peers if peer.agrees is not None]
        return min(exact, key=lambda peer: peer.cost.seconds, default=None)

    def ratio(self, cost):
        return cost.seconds / self.ours.seconds

    def verdicts(self):
        """Whether each of the job's targets is met. A cheap call has two, and needs to meet only one."""
        verdicts = {}
        if self.rival:
            verdicts[f"{self.target:g}x"] = self.rival.agrees and self.ratio(self.rival.cost) >= self.target
        if self.floor:
            verdicts["floor"] = self.ratio(self.floor) >= FLOOR_TARGET
        if self.most_seconds:
            verdicts[f"{self.most_seconds:g} s"] = self.ours.seconds <= self.most_seconds
        return verdicts

    def is_missed(self):
        verdicts = self.verdicts()
        return bool(verdicts) and not any(verdicts.values())

    def peer_cells(self, peer):
        answer = {True: "yes", False: "no", None: "looser"}[peer.agrees]
        return [peer.name, *peer.cost.cells(), f"{self.ratio(peer.cost):.2f}x", answer]

    def first_row(self):
        if not self.ours:
            return [self.name, "", "", f"not run without {self.missing[0]}"]
        rival = self.peer_cells(self.rival) if self.rival else [""] * 5
        verdicts = [f"{target} {'met' if is_met else 'missed'}" for target, is_met in self.verdicts().items()]
        return [self.name, *self.ours.cells(), *rival, ", ".join(verdicts)]

    def main_rows(self):
        """The rival, and any peer with a looser answer that is quicker still. With no rival, all those peers."""
        quicker = [peer for peer in self.peers if not self.rival or peer.cost.seconds < self.rival.cost.seconds]
        return [self.first_row(), *(["", "", "", *self.peer_cells(peer)] for peer in quicker)]

    def all_rows(self):
        others = [self.peer_cells(peer) for peer in self.peers if peer is not self.rival]
        if self.floor:
            others.append(["doing nothing", *self.floor.cells(), f"{self.ratio(self.floor):.2f}x"])
        if self.ours:
            others += [[f"a peer is not run without {package}"] for package in self.missing]
        return [self.first_row(), *(["", "", "", *cells] for cells in others)]


def markdown_row(cells, width):
    return "| " + " | ".join([*cells, *[""] * (width - len(cells))]) + " |"


def markdown_table(headings, rows):
    """Columns of figures are aligned to the right."""
    rows = list(rows)
    columns = [[row[place] for row in rows if place < len(row) and row[place]] for place in range(len(headings))]
    are_figures = [all(cell[0].isdigit() and " " not in cell for cell in column) for column in columns]
    alignments = ["--:" if rows and is_figure else "---" for is_figure in are_figures]
    return "\n".join(markdown_row(cells, len(headings)) for cells in [headings, alignments, *rows])
