"""Pure, jitted functions: kernels, KuLSIF, weights, risks, samplers, calibration."""
