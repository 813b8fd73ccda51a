"""Users' class labels: as targets for a network, as weights, and back again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import unique_labels

from ..devices import device_of, to_host
from ..errors import check_number


class Labels(NamedTuple):
    """The sorted classes, which for a multilabel target are its column numbers."""

    classes: np.ndarray
    multilabel: bool = False

    @classmethod
    def learn(cls, y: Any) -> "Labels":
        """The labels of a vector or of an indicator matrix. Quantities are refused."""
        if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biu":
            return cls(np.unique(y))  # always classes, and asking scikit-learn slows a short fit
        return cls(unique_labels(y), y.ndim == 2)

    @property
    def output(self) -> str:
        return "sigmoid" if self.multilabel or len(self.classes) <= 2 else "softmax"

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.multilabel or len(self.classes) > 2 else 1

    def encode(self, y: Any, name: str = "y") -> np.ndarray:
        """A float32 matrix: one column of class codes, or a column of 0 and 1 for each label."""
        expected = (len(self.classes),) if self.multilabel else ()
        if y.shape[1:] != expected:
            needs = f"{len(self.classes)} columns of 0 and 1" if expected else "one label a row"
            raise ValueError(f"{name} has shape {y.shape}, but the classifier needs {needs}")
        if self.multilabel:
            y = y.toarray() if sparse.issparse(y) else y
            if not np.isin(y, (-1, 0, 1)).all():
                raise ValueError(f"a multilabel {name} must hold 0 and 1")
            return np.ascontiguousarray(y == 1, np.float32)
        try:
            # Without the last class, a label beyond all of them still gets a valid code.
            codes = self.classes[:-1].searchsorted(y)
            unknown = y[self.classes[codes] != y]
        except TypeError:  # text cannot be compared with numbers
            unknown = y
        if len(unknown):
            raise ValueError(
                f"`{name}` has classes not in `self.classes_`: "
                f"{list(dict.fromkeys(unknown.tolist()))[:8]} are not among {self.classes}"
            )
        return codes.astype(np.float32)[:, None]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The labels for what `Network.predict` returns: on its device, unless they are text."""
        if self.multilabel:
            return codes
        labels = self.classes.take(to_host(codes), mode="clip")
        return device_of(codes).asarray(labels) if labels.dtype.kind in "biuf" else labels

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """A column for each class, given what `Network.forward` returns."""
        if self.outputs > 1:
            return outputs
        device = device_of(outputs)
        with device.active():
            if len(self.classes) == 1:
                return device.xp.ones_like(outputs)
            return device.xp.concat([1 - outputs, outputs], axis=1)

    def totals(self, targets: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """The weight of each class among encoded `targets`."""
        return np.bincount(targets[:, 0].astype(np.intp), weight, len(self.classes))

    def weigh(
        self,
        class_weight: Mapping[Any, float] | str | None,
        targets: np.ndarray,
        weight: np.ndarray | None,
        totals: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """The rows' `weight` times that of their class.

        "balanced" evens out `totals`, which by default are those of these rows.
        """
        if class_weight is None:
            return weight
        if self.multilabel:
            raise ValueError("class_weight needs one class a row; use sample_weight instead")
        if isinstance(class_weight, str):
            totals = self.totals(targets, weight) if totals is None else totals
            share = totals.sum() / max(np.count_nonzero(totals), 1)
            factors = share / np.where(totals > 0, totals, share or 1)
        else:
            factors = self._factors(class_weight)
        by_row = factors[targets[:, 0].astype(np.intp)]
        return by_row if weight is None else by_row * weight

    def _factors(self, class_weight: Mapping[Any, float]) -> np.ndarray:
        """Each class's weight.

        A key that is no class may be a typing mistake, or a class that this fold happens to lack.
        As in scikit-learn, it is refused only if some class has no key.
        """
        classes = self.classes.tolist()
        strange = class_weight.keys() - set(classes)
        if strange and not class_weight.keys() >= set(classes):
            raise ValueError(f"class_weight has {list(strange)}, but the classes are {classes}")
        return np.array(
            [check_number(f"class_weight[{c!r}]", class_weight.get(c, 1)) for c in classes]
        )
