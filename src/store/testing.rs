//! Stores for unit tests.
