"""A table's columns, for tests of what comes after `open_table`."""

from xpnet.sklearn.tabular.reading.sources import open_table


def split(X, name="X"):
    source = open_table(X, name)
    return [source.column(place) for place in range(source.width)]
