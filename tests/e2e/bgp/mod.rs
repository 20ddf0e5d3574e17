//! The `bgp` controller on a real API server.
