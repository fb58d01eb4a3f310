//! A crate that tests itself with fabrun. See `tests/` and `suites/`.
