"""onnxruntime's names for the exceptions, each for the class that Treadle raises in its place."""

from treadle import _errors

Fail = RuntimeException = _errors.Error
InvalidArgument = _errors.ArgumentError
InvalidGraph = InvalidProtobuf = NoModel = NoSuchFile = _errors.ModelError
NotImplemented = _errors.UnsupportedError
EPFail = _errors.DeviceError
