# What the stages import. tbpipe itself is lent by the environment that runs Snakemake, so both run the same code.
channels:
  - conda-forge
dependencies:
  - python 3.14.*
  - huggingface_hub
  - jinja2 >=3.1
  - lazy_loader >=0.4
  - matplotlib-base >=3.11
  - nibabel >=5.4
  - numpy >=2.5
  - onnxruntime >=1.30
  - onnxscript >=0.7
  - openpyxl >=3.1
  - pandas >=3.0
  - pillow >=12.3
  - pydantic >=2.13
  - python-isal >=1.8
  - pytorch >=2.11
  - pyyaml >=6.0
  - rich >=15.0
  - safetensors >=0.7
  - scikit-learn >=1.9
  - scipy >=1.18
  - simpleitk >=2.5
  - skl2onnx >=1.20
  - skops
  - timm >=1.0.27
