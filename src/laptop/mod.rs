//! Protecting one person's machine: putting `tidegate run` into client configs, and what `run` adds to the gateway.

mod browser;
pub mod clients;
pub mod guard;
pub mod wrap;

pub use browser::open_browser;

/// The nearest text that can name an upstream.
pub fn upstream_name(wanted: &str) -> String {
    let name = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c), "-");
    match crate::text::head(name.trim_matches(['-', '.']), 64) {
        "" => "server".into(),
        name => name.into(),
    }
}
