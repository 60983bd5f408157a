"""What the physical checks found. The driver reads these, so the checks' own libraries stay out."""

from mlipflow.records import Record


class Repulsion(Record):
    passed: bool
    pairs: int
    failed: list[str]


class ShortMd(Record):
    passed: bool
    collapsed: bool
    drift_mev_atom: float | None
    structures: int
    temperature_k: float
    time_fs: float


class Checks(Record):
    repulsion: Repulsion
    md: ShortMd
