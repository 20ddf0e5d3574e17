//! Lookup tables and the kernel objects that hold them.
