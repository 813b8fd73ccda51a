"""`Network`: the library as users see it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from . import inference
from .calibration import calibrate
from .checkpoint import Checkpoint, architecture, create
from .devices import Device, resolve
from .history import History
from .inputs import read_examples, read_layers
from .inspection import LayerValues, Summary, layer_values, summarise
from .model.types import Array
from .optimizers import Adam, Optimizer
from .scaling import HostLayers, raw_weights
from .training import Options, Trainer, begin, constants, train

Callback = Callable[["Network", History], object]

LEAST_STEPS = 2000
"""A fit's least default length. At the default rate, far fewer steps leave even XOR unlearnt."""
LARGE_BIAS = 100
"""Beyond this a bias probably cancels a raw column's offset, for which float32 has no digits."""


class Network:
    """A multilayer perceptron.

    Parameters
    ----------
    sizes : sequence of int
        The inputs, each hidden layer's neurons, and the outputs: for instance (13, 16, 1).
    activation : {"relu", "silu", "tanh", "sigmoid", "identity"}
        For the hidden layers.
    output : {"sigmoid", "softmax", "linear", "poisson"}, optional
        Their losses are cross-entropy for each column, cross-entropy over the columns, half the
        squared error and half the Poisson deviance. By default "sigmoid" for one output and
        "softmax" for more.
    device : {"cpu", "cuda", "cuda:N", "auto"} or Device
    dtype : {"float32", "float64"}
    seed : int, optional
        Fixes the initial weights, the batch order and dropout, on every device and engine.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        activation: str = "relu",
        output: str | None = None,
        device: str | Device = "cpu",
        dtype: Any = "float32",
        seed: int | None = None,
    ) -> None:
        net = architecture(sizes, activation, output)
        self._adopt(create(net, dtype, resolve(device), seed, None))

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[tuple[Any, Any]],
        *,
        activation: str = "relu",
        output: str | None = None,
        device: str | Device = "cpu",
        dtype: Any = None,
        seed: int | None = None,
    ) -> Self:
        """Copy `[(W, b), ...]`, shaped (fan_in, fan_out) and (fan_out,), into a new network.

        By default `dtype` is float32, or float64 if a bias is beyond 100.
        """
        layers = read_layers(weights)
        if dtype is None:
            large = any(np.abs(b).max() > LARGE_BIAS for _, b in layers)
            dtype = "float64" if large else "float32"
        net = architecture([len(layers[0][0]), *(b.size for _, b in layers)], activation, output)
        return cls._from_checkpoint(create(net, dtype, resolve(device), seed, layers))

    @classmethod
    def _from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        network = cls.__new__(cls)
        network._adopt(checkpoint)
        return network

    def _adopt(self, checkpoint: Checkpoint) -> None:
        self._predictors: dict[str, inference.Predictor] = {}
        self._checkpoint = checkpoint

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictors": {}}  # they hold compiled code

    def __repr__(self) -> str:
        return (
            f"Network({self.sizes}, activation={self.activation!r}, output={self.output!r}, "
            f"device={str(self.device)!r}, dtype={self.dtype!r})"
        )

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._checkpoint.net.sizes

    @property
    def activation(self) -> str:
        return self._checkpoint.net.activation

    @property
    def output(self) -> str:
        return self._checkpoint.net.output

    @property
    def device(self) -> Device:
        return self._checkpoint.device

    @property
    def dtype(self) -> str:
        return self._checkpoint.dtype

    @property
    def n_parameters(self) -> int:
        return self._checkpoint.n_parameters

    @property
    def weights(self) -> HostLayers:
        """NumPy copies of each layer's `(W, b)`, in raw units: float64 if scaling is folded in."""
        point = self._checkpoint
        layers = raw_weights(point.host_layers(), point.x_scaler, point.y_scaler)
        return [(W, b[0]) for W, b in layers]

    def summary(self) -> Summary:
        """Return each layer's shapes and parameter count, as a table to print or display."""
        return summarise(self._checkpoint)

    def to(self, device: str | Device) -> Self:
        """Return a copy of this network, training state included, on `device`."""
        return self._from_checkpoint(self._checkpoint.to(resolve(device)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network and its training state to one safetensors file, for `xpnet.load`.

        If that fails or is interrupted, a file that was at `path` stays whole.
        """
        from . import storage

        storage.write(self._checkpoint, path)

    def forward(self, X: Any, *, engine: str = "auto") -> Array:
        """Return probabilities, or values in raw units, of shape (rows, outputs)."""
        return self._predictor(engine).forward(X)

    def predict(self, X: Any, *, engine: str = "auto") -> Array:
        """Return class codes or values: of shape (rows,), or with a column for each target."""
        return self._predictor(engine).predict(X)

    def layer_values(self, X: Any) -> list[LayerValues]:
        """Return `(pre_activation, activation)` for each layer, the output layer included."""
        return layer_values(self._checkpoint, X)

    def loss(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the loss, summed over each row's outputs and averaged over the rows."""
        point = self._checkpoint
        return inference.loss(point, read_examples(point, X, y, sample_weight).to(point.device))

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> list[tuple[Array, Array]]:
        """Return `(dW, db)` for each layer: the derivatives of `loss` by `weights`."""
        point = self._checkpoint
        examples = read_examples(point, X, y, sample_weight).to(point.device)
        place = examples.origin.asarray
        return [(place(dW), place(db[0])) for dW, db in inference.gradients(point, examples)]

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        epochs: int | None = None,
        batch_size: int = 64,
        optimizer: Optimizer | None = None,
        validation: Sequence[Any] | None = None,
        patience: int | None = None,
        sample_weight: Any = None,
        dropout: float = 0.0,
        l2: float = 0.0,
        shuffle: bool = True,
        standardize: bool = True,
        engine: str = "auto",
        tf32: bool = False,
        progress: bool | None = None,
        callback: Callback | None = None,
    ) -> History:
        """Train the network. A second call carries on from the first.

        Parameters
        ----------
        X : array, list of rows or data frame, of shape (rows, inputs)
        y : of shape (rows,) or (rows, outputs)
            Labels from 0 to 1 for "sigmoid", class codes or rows of probabilities for "softmax",
            any numbers for "linear", and none below 0 for "poisson".
        epochs : int, optional
            By default 100, or on few rows as many as make 2,000 steps.
        batch_size : int
            The last batch of an epoch may be short.
        optimizer : SGD or Adam, optional
            By default the one from the last call, or else `Adam()`.
        validation : (X, y) or (X, y, sample_weight), optional
            Rows whose loss is measured after each epoch.
        patience : int, optional
            Stop after this many epochs without a lower validation loss. Whether or not that
            happens, end with the best epoch's weights.
        sample_weight : of shape (rows,), optional
            How much each row counts. Only the ratios matter.
        dropout : float
            The chance that a hidden neuron is silenced for a training row.
        l2 : float
            Adds `l2 / 2` times the squared weights to each batch's summed loss.
        shuffle : bool
            Take the rows in a new order each epoch.
        standardize : bool
            On a new network's first fit, learn a scaling of the columns and of a linear target.
            It stays inside the model: you always pass and get raw units.
        engine : {"auto", "eager", "compiled"}
        tf32 : bool
            Let the compiled CUDA engine round the operands of large products to TensorFloat-32.
        progress : bool, optional
            Show a bar. By default only on a terminal or in a notebook.
        callback : callable, optional
            Called as `callback(network, history)` after each epoch. Return True to stop.

        Raises
        ------
        DivergenceError
            If the loss stops being finite. The network keeps its last finite weights.
        """
        (trainer,) = run_fit(
            [self],
            (X, y, sample_weight),
            validation,
            [optimizer],
            callback,
            epochs,
            batch_size=batch_size,
            patience=patience,
            dropout=dropout,
            l2=l2,
            shuffle=shuffle,
            standardize=standardize,
            engine=engine,
            tf32=tf32,
            progress=progress,
        )
        if trainer.history.diverged:
            raise trainer.divergence()
        return trainer.history

    def _predictor(self, engine: str) -> inference.Predictor:
        predictor = self._predictors.get(engine)
        if predictor is None or predictor.checkpoint is not self._checkpoint:
            predictor = self._predictors[engine] = inference.Predictor(self._checkpoint, engine)
        return predictor


def load(path: str | os.PathLike[str], device: str | Device = "cpu") -> Network:
    """Read a network that `Network.save` wrote, on any device. No code in the file is run.

    Raises
    ------
    ValueError
        If the file is cut short, altered, not xpnet's, or from a newer xpnet.
    """
    from . import storage

    place = resolve(device)
    return Network._from_checkpoint(storage.read(path).to(place))


def run_fit(
    networks: Sequence[Network],
    data: tuple[Any, Any, Any],
    validation: Sequence[Any] | None,
    optimizers: Sequence[Optimizer | None],
    callback: Callback | None,
    epochs: int | None = None,
    **settings: Any,
) -> list[Trainer]:
    """Check and read `(X, y, sample_weight)` once, and only then train each network on it."""
    options = Options(**settings) if epochs is None else Options(epochs, **settings)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (network, history), not {callback!r}")
    if validation is not None and (
        not isinstance(validation, tuple | list) or len(validation) not in (2, 3)
    ):
        raise TypeError("validation must be (X, y) or (X, y, sample_weight)")
    points = [network._checkpoint for network in networks]
    reader = replace(points[0], **_known_columns(points))
    examples, held_out = read_examples(reader, *data), None
    if validation is not None:
        names = reader.x_columns or examples.x_columns, reader.y_columns or examples.y_columns
        reader = replace(reader, x_columns=names[0], y_columns=names[1])
        held_out = read_examples(reader, *validation, prefix="validation ")  # type: ignore[misc]
    if epochs is None:
        steps = -(-examples.rows // options.batch_size)
        options = replace(options, epochs=max(options.epochs, -(-LEAST_STEPS // steps)))
    if options.standardize:
        points = calibrate(points, examples)
    examples, held_out = examples.to(reader.device), held_out and held_out.to(reader.device)

    trainers, shared = [], next((constants(point) for point in points if point.blank), None)
    for network, point, optimizer in zip(networks, points, optimizers, strict=True):
        chosen = (point.optimizer or Adam()) if optimizer is None else optimizer
        start = begin(point, chosen, examples)
        follow, ready = _follow(network, callback), shared if point.blank else None
        trainers.append(Trainer(start, examples, held_out, options, follow, ready))
        trainers[-1].every_epoch |= callback is not None
    train(trainers)
    return trainers


def _known_columns(checkpoints: Sequence[Checkpoint]) -> dict[str, Any]:
    """The column names of whichever networks have them. All will read one copy of the data."""
    known = {}
    for field in ("x_columns", "y_columns"):
        names = {getattr(checkpoint, field) for checkpoint in checkpoints} - {None}
        if len(names) > 1:
            raise ValueError("the networks were trained on different columns, or in another order")
        known[field] = names.pop() if names else None
    return known


def _follow(network: Network, callback: Callback | None) -> Callable[[Trainer], None]:
    """Keep `network` at its trainer's last good epoch, and let `callback` see it."""

    def on_progress(trainer: Trainer) -> None:
        network._adopt(trainer.checkpoint)
        if callback is not None and not trainer.finished:
            answer = callback(network, trainer.history)
            trainer.stopped |= answer is True or answer is np.True_

    return on_progress
