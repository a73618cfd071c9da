"""The process in which a Python model runs. It is a package so that it hides no module of a model's."""
