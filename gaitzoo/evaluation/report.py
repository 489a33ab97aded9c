"""The result of scoring a protocol."""

from dataclasses import asdict, dataclass, field

from gaitzoo.files import StrPath, csv_text, write_json, write_text

CMC_RANKS = 20


@dataclass
class Report:
    """Scores by task, in percent, as papers print them.

    Attributes:
        people, walks: how many were scored, as probes or in a gallery.
        partial: how the data falls short of the benchmark that the protocol is named after.
        scores: task -> metric -> value.
        cmc: task -> Rank-1 to Rank-20.
        view_pairs: task -> probe view -> gallery view -> Rank-1.
        notes: whatever was left out, and why.
        submission: probe sequence -> the people of its nearest gallery clips (GREW).
    """

    protocol: str
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    cmc: dict[str, list[float]] = field(default_factory=dict)
    view_pairs: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    submission: dict[str, list[int]] = field(default_factory=dict)
    people: int = 0
    walks: int = 0
    partial: str = ""

    @property
    def title(self) -> str:
        return f"{self.protocol}, partial" if self.partial else self.protocol

    def summary(self) -> str:
        """Say what was scored."""
        scored = f"scored {self.walks:,} walks of {self.people:,} people"
        if not self.partial:
            return scored
        return f"{scored}. This is not the {self.protocol} benchmark, but a part: {self.partial}"

    def rows(self) -> list[dict[str, str]]:
        """Return the table as text, a row for each task."""
        metrics = list(dict.fromkeys(metric for row in self.scores.values() for metric in row))
        return [
            {self.title: task}
            | {name: f"{row[name]:.2f}" if name in row else "-" for name in metrics}
            for task, row in self.scores.items()
        ]

    def save_json(self, path: StrPath) -> None:
        write_json(path, asdict(self))

    def save_submission(self, path: StrPath) -> None:
        """Write the CSV that GREW's server scores."""
        if not self.submission:
            raise ValueError(f"the {self.protocol} protocol makes no submission; grew does")
        heading = ["videoId", *(f"rank{rank + 1}" for rank in range(CMC_RANKS))]
        write_text(
            path,
            csv_text([heading, *([name, *people] for name, people in self.submission.items())]),
        )
