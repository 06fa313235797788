//! `run`, `wrap` and `unwrap`.

#[cfg(unix)]
mod browser;
#[cfg(unix)]
mod guard;
mod moving;
mod run;
mod wrap;
