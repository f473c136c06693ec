"""The exceptions, under ONNX Runtime's names."""


class Fail(RuntimeError):
    pass


class InvalidArgument(ValueError):
    pass


class InvalidGraph(ValueError):
    pass


class InvalidProtobuf(ValueError):
    pass


class NoSuchFile(FileNotFoundError):
    pass


class NotImplemented(NotImplementedError):
    pass


class RuntimeException(RuntimeError):
    pass
