"""The base of the small typed values that pass between steps and processes as JSON."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, model_serializer

from mlipflow.files import hash_value
from mlipflow.targets import TARGETS, Target

TargetField = Annotated[
    Target,
    PlainValidator(lambda value: value if isinstance(value, Target) else TARGETS[value]),
    PlainSerializer(lambda target: target.name),
]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def content_hash(self) -> str:
        """Of all its fields, with each `Stored` counting by its content alone."""
        return hash_value(self.model_dump(context="content"))


class Stored(Record):
    """Something on disk, and the hash of its content."""

    path: str
    digest: str

    @model_serializer(mode="wrap")
    def _serialised(self, whole: Any, info: Any) -> Any:
        return self.digest if info.context == "content" else whole(self)
