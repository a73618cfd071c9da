"""The process in which a Python model runs. As a package, it hides none of a model's modules."""
