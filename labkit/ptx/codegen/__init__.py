"""From a linked kernel to one LLVM function, in which a warp is a vector of 32 lanes."""
