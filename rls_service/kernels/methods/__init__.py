"""Methods other than least squares on φ, each as stages around the shared step."""
