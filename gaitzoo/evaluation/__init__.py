"""From embeddings to scores: retrieval metrics and the benchmarks' protocols."""

from gaitzoo.evaluation.metrics import RetrievalScores, retrieval
from gaitzoo.evaluation.protocols import PROTOCOLS, Protocol, Sample, Task, find_protocol, own_data
from gaitzoo.evaluation.report import Report
from gaitzoo.evaluation.scoring import score

__all__ = [
    "PROTOCOLS",
    "Protocol",
    "Report",
    "RetrievalScores",
    "Sample",
    "Task",
    "find_protocol",
    "own_data",
    "retrieval",
    "score",
]
