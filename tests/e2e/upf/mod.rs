//! The `upf` controller on a real API server.
