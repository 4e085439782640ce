"""The long connection's wire format: protobuf frames, and payloads that are split over several. No I/O."""

from typing import Any, Final

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from eventlog.untrusted import MAX_RECORD_BYTES, BadInput

_CONTROL: Final = 0
_MAX_PARTS: Final = 1000
_MAX_UNFINISHED: Final = 100
_PART_SECONDS: Final = 10


def _frame_class() -> Any:
    """Strings are declared as bytes, which is the same on the wire and lets an ack echo anything."""
    file = FileDescriptorProto(name="feishu_frame.proto", syntax="proto2")
    header = file.message_type.add(name="Header")
    header.field.add(name="key", number=1, type=Field.TYPE_BYTES, label=Field.LABEL_REQUIRED)
    header.field.add(name="value", number=2, type=Field.TYPE_BYTES, label=Field.LABEL_REQUIRED)
    # Fields 6, 7 and 9 are only echoed, which protobuf does for fields that it does not know.
    frame = file.message_type.add(name="Frame")
    frame.field.add(name="seq_id", number=1, type=Field.TYPE_UINT64, label=Field.LABEL_REQUIRED)
    frame.field.add(name="log_id", number=2, type=Field.TYPE_UINT64, label=Field.LABEL_REQUIRED)
    frame.field.add(name="service", number=3, type=Field.TYPE_INT32, label=Field.LABEL_REQUIRED)
    frame.field.add(name="method", number=4, type=Field.TYPE_INT32, label=Field.LABEL_REQUIRED)
    frame.field.add(name="headers", number=5, type=Field.TYPE_MESSAGE, label=Field.LABEL_REPEATED, type_name=".Header")
    frame.field.add(name="payload", number=8, type=Field.TYPE_BYTES, label=Field.LABEL_OPTIONAL)
    pool = DescriptorPool()
    pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName("Frame"))


_Wire: Final = _frame_class()


def ping(service: int) -> bytes:
    headers = [{"key": b"type", "value": b"ping"}]
    return bytes(_Wire(seq_id=0, log_id=0, service=service, method=_CONTROL, headers=headers).SerializeToString())


class Frame:
    def __init__(self, data: bytes) -> None:
        try:
            self._wire = _Wire.FromString(data)
        except DecodeError:
            raise BadInput("not a frame") from None
        if not self._wire.IsInitialized():
            raise BadInput("a frame that lacks required fields")
        self.headers: dict[bytes, bytes] = {header.key: header.value for header in self._wire.headers}
        self.payload: bytes = self._wire.payload
        self.type = self.headers.get(b"type")

    def ack(self, code: int, milliseconds: int) -> bytes:
        answer = _Wire()
        answer.CopyFrom(self._wire)
        answer.headers.add(key=b"biz_rt", value=b"%d" % milliseconds)
        answer.payload = b'{"code":%d}' % code
        return bytes(answer.SerializeToString())


class PayloadJoiner:
    """Joins split payloads. An incomplete one is dropped: it was not acknowledged, so Feishu sends it again."""

    def __init__(self) -> None:
        self._sets: dict[tuple[bytes, int], dict[int, bytes]] = {}
        self._latest = 0.0

    def join(self, frame: Frame, now: float) -> bytes | None:
        """The whole payload, if this frame completes it."""
        total, index = _count(frame, b"sum", b"1"), _count(frame, b"seq", b"0")
        if total <= 1:
            return frame.payload
        if not index < total <= _MAX_PARTS:
            raise BadInput(f"part {index} of a payload in {total} parts")
        held = sum(len(part) for parts in self._sets.values() for part in parts.values())
        if now - self._latest > _PART_SECONDS or held > MAX_RECORD_BYTES or len(self._sets) > _MAX_UNFINISHED:
            self._sets.clear()
        self._latest = now
        name = (frame.headers.get(b"message_id", b""), total)
        parts = self._sets.setdefault(name, {})
        parts[index] = frame.payload
        if len(parts) < total:
            return None
        del self._sets[name]
        return b"".join(parts[each] for each in range(total))


def _count(frame: Frame, header: bytes, default: bytes) -> int:
    value = frame.headers.get(header, default)
    if not value.isdigit() or len(value) > 9:
        raise BadInput(f"a frame whose {header.decode()} is not a number")
    return int(value)
