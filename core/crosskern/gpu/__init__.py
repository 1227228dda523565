"""What the GPU backends share: all but a driver's calls and a language's kernels."""
