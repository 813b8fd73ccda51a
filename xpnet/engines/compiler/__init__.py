"""From a step to stages, for every code generator: the tracer, its graph, and fusion."""
