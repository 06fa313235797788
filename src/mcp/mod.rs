//! The protocol as far as a gateway must know it: envelopes, eras, headers and Tidegate's own replies.

mod outcome;

pub use outcome::Outcome;
