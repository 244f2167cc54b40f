"""What the `model` command asks of a worker. It imports no PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    """A size of None is the default for the kind of model."""

    title: str
    config: str  # the text of a config.json
    layers: int | None = None
    batch: int | None = None
    tokens: int | None = None
    train: bool = False
    tiny: bool = False

    @property
    def device(self) -> str:
        return "cpu" if self.tiny else "cuda"
