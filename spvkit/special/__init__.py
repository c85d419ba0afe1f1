"""The gamma, error, Bessel and logistic functions, with SciPy's names and arguments."""

import typing

from spvkit.api.numpy.elementwise import erf as erf
from spvkit.api.numpy.elementwise import expm1 as expm1
from spvkit.api.numpy.elementwise import log1p as log1p
from spvkit.base.errors import missing_name
from spvkit.special.bessel import i0 as i0
from spvkit.special.bessel import i0e as i0e
from spvkit.special.bessel import i1 as i1
from spvkit.special.bessel import i1e as i1e
from spvkit.special.bessel import j0 as j0
from spvkit.special.bessel import j1 as j1
from spvkit.special.bessel import k0 as k0
from spvkit.special.bessel import k0e as k0e
from spvkit.special.bessel import k1 as k1
from spvkit.special.bessel import k1e as k1e
from spvkit.special.bessel import y0 as y0
from spvkit.special.bessel import y1 as y1
from spvkit.special.bessel_orders import iv as iv
from spvkit.special.bessel_orders import ive as ive
from spvkit.special.bessel_orders import jn_zeros as jn_zeros
from spvkit.special.bessel_orders import jv as jv
from spvkit.special.bessel_orders import kn as kn
from spvkit.special.bessel_orders import kv as kv
from spvkit.special.bessel_orders import kve as kve
from spvkit.special.bessel_orders import spherical_jn as spherical_jn
from spvkit.special.bessel_orders import spherical_yn as spherical_yn
from spvkit.special.bessel_orders import yn as yn
from spvkit.special.bessel_orders import yv as yv
from spvkit.special.error_functions import dawsn as dawsn
from spvkit.special.error_functions import erfc as erfc
from spvkit.special.error_functions import erfcinv as erfcinv
from spvkit.special.error_functions import erfcx as erfcx
from spvkit.special.error_functions import erfi as erfi
from spvkit.special.error_functions import erfinv as erfinv
from spvkit.special.error_functions import log_ndtr as log_ndtr
from spvkit.special.error_functions import ndtr as ndtr
from spvkit.special.error_functions import ndtri as ndtri
from spvkit.special.gammas import beta as beta
from spvkit.special.gammas import betaln as betaln
from spvkit.special.gammas import binom as binom
from spvkit.special.gammas import comb as comb
from spvkit.special.gammas import digamma as digamma
from spvkit.special.gammas import factorial as factorial
from spvkit.special.gammas import gamma as gamma
from spvkit.special.gammas import gammaln as gammaln
from spvkit.special.gammas import gammasgn as gammasgn
from spvkit.special.gammas import loggamma as loggamma
from spvkit.special.gammas import multigammaln as multigammaln
from spvkit.special.gammas import perm as perm
from spvkit.special.gammas import poch as poch
from spvkit.special.gammas import polygamma as polygamma
from spvkit.special.gammas import rgamma as rgamma
from spvkit.special.gammas import zeta as zeta
from spvkit.special.incomplete import betainc as betainc
from spvkit.special.incomplete import betaincc as betaincc
from spvkit.special.incomplete import gammainc as gammainc
from spvkit.special.incomplete import gammaincc as gammaincc
from spvkit.special.logistic import entr as entr
from spvkit.special.logistic import expit as expit
from spvkit.special.logistic import exprel as exprel
from spvkit.special.logistic import kl_div as kl_div
from spvkit.special.logistic import log_expit as log_expit
from spvkit.special.logistic import log_softmax as log_softmax
from spvkit.special.logistic import logit as logit
from spvkit.special.logistic import logsumexp as logsumexp
from spvkit.special.logistic import rel_entr as rel_entr
from spvkit.special.logistic import softmax as softmax
from spvkit.special.logistic import softplus as softplus
from spvkit.special.logistic import xlog1py as xlog1py
from spvkit.special.logistic import xlogy as xlogy

jn, psi = jv, digamma

if not typing.TYPE_CHECKING:
    __all__ = sorted(name for name, value in globals().items() if callable(value) and value is not missing_name)

    def __getattr__(name):
        raise missing_name(__name__, "scipy.special", name)
