"""Stage 3: each examinee's theta, and the scale and norms that it is reported on."""
