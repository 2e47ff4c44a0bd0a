"""Low-level support for array code: JIT compilation, SIMD, threads, image conversion and GPU access."""
