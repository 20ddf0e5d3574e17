//! The `rmd` controller on a real API server.
