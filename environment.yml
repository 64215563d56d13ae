# From the root of the checkout:
#   conda env create -f environment.yml && conda activate labkit
#   pip install --no-deps --editable . && labkit run
# labkit is not listed below, because pip would then install its CuPy over conda's.
name: labkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - cuda-version=13.0
  - cuda-cccl_linux-64
  - cuda-cudart-dev_linux-64
  - cuda-nvrtc
  - cuda-pathfinder>=1.7
  - cupy>=14
  - llvmlite>=0.50
  - gmpy2
  - matplotlib-base
  - ml_dtypes
  - mpmath
  - numpy>=2
  - pandas
  - safetensors
  - scipy
  - tqdm
  - beautifulsoup4
  - click
  - cloudpickle
  - ipykernel
  - ipywidgets
  - jinja2
  - jupyterlab
  - nbconvert-core
  - nbformat
  - papermill
  - psutil
  - pip
  - pip:
      # conda-forge's cuda-bindings does not solve with Python 3.12.
      - cuda-bindings==13.0.*
