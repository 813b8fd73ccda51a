"""Finding the columns that training had in another table: by name, or else by position."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from .reading.sources import Records, Source


def learn_names(model: Any, source: Source) -> None:
    """Set `n_features_in_` and, if all names are text, `feature_names_in_`."""
    if len(set(source.names)) < len(source.names):
        repeated = Counter(source.names).most_common(1)[0][0]
        raise ValueError(f"{source.name} has several columns named {repeated!r}; rename them")
    model._names, model.n_features_in_ = source.names, source.width
    vars(model).pop("feature_names_in_", None)
    if source.titles and all(isinstance(title, str) for title in source.titles):
        model.feature_names_in_ = np.array(source.titles, object)


def find_columns(model: Any, source: Source) -> Sequence[int]:
    """The place in `source` of each of training's columns. Other named columns are ignored."""
    trained, given = model._names, source.names
    if given == trained and source.width == model.n_features_in_:
        return range(source.width)
    if not (given and trained) or _lacks_names(model, source):
        # scikit-learn checks the number of columns, and warns if just one side has names.
        like = source.data if hasattr(source.data, "columns") else np.empty((0, source.width))
        if isinstance(source, Records):
            raise ValueError(f"the keys of {source.name} are not training's names: pass lists")
        validate_data(model, like, skip_check_array=True, reset=False)
        return range(source.width)
    places = {name: place for place, name in enumerate(given)}
    if not places.keys() >= set(trained):
        places |= _respelt(trained, given)
    if missing := [name for name in trained if name not in places]:
        others = sorted(set(given) - set(trained))
        raise ValueError(
            f"The feature names should match those that were passed during fit. {source.name} "
            f"lacks {missing[:8]}" + (f", and has {others[:8]}." if others else ".")
        )
    if len(set(given)) < len(given) and (twice := [n for n in trained if given.count(n) > 1]):
        raise ValueError(f"{source.name} has several columns named {twice[0]!r}; rename them")
    return [places[name] for name in trained]


def _respelt(trained: Sequence[str], given: Sequence[str]) -> dict[str, int]:
    """The places of names that differ only in case or spacing, where that leaves no doubt."""
    wanted, offered = defaultdict(list), defaultdict(list)
    for name in set(trained) - set(given):
        wanted[name.strip().casefold()].append(name)
    for name in set(given) - set(trained):
        offered[name.strip().casefold()].append(name)
    return {
        names[0]: given.index(offered[plain][0])
        for plain, names in wanted.items()
        if len(names) == len(offered[plain]) == 1
    }


def _lacks_names(model: Any, source: Source) -> bool:
    """Whether a frame has only the default names 0, 1, 2... and the other has those or text."""
    titles = list(source.titles or ())
    numbered = model._names == tuple(map(str, range(model.n_features_in_)))
    if titles == list(range(source.width)):
        return numbered or hasattr(model, "feature_names_in_")
    are_text = all(isinstance(title, str) for title in titles)
    return numbered and are_text and not set(source.names) & set(model._names)
