"""What the ISA says of each opcode, apart from how it is computed."""
