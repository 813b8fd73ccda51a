"""From values as users hold them to canonical ones: numbers, Unix seconds and names of levels.

`sources` takes tables apart into `columns`. `amounts`, `dates` and `levels` read single values,
and `guessing` decides how a whole column is to be read.
"""
