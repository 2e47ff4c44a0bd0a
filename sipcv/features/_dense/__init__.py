"""Grid descriptors and patch histograms. `extractors` is the entry point and selects the device."""
