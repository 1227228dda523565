"""`make platforms`: the cases on emulated Windows and Arm, and the kernels through other compilers."""
