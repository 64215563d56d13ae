"""What labkit reads of C++. NVRTC does the compiling, and all of the real preprocessing."""
