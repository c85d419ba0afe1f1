"""The Array API's constants."""

import math

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
newaxis = None
