"""NumPy. The catalogue counts SciPy's special functions as part of it."""

from labkit.vendors.base import ArrayLibrary


class NumPy(ArrayLibrary):
    name = module = container = "numpy"
    remedy = "pip install numpy"
    is_stateless = True


VENDORS = (NumPy(),)
