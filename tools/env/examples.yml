# For `./dev example`: the interpreter of the examples' Python models.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - pip:
      - numpy
      - tokenizers==0.22.2
      - soundfile==0.13.1
      - soxr==1.0.0
      - opencv-python-headless==4.12.0.88
