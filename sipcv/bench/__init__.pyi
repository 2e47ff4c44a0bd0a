from .registry import SUITES as SUITES
from .runner import run as run
from .tabulation import tabulate_measures as tabulate_measures
from .timing import Measure as Measure
from .timing import hardware as hardware
from .timing import ratio as ratio
