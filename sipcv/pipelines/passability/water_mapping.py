"""Re-export of `water`, since lazy_loader exports only from inside this package. It imports no road code."""

from sipcv.pipelines.water.mapping import water as water
