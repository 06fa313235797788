//! The cookies of the pages on both ports.

use std::time::Duration;

use http::{HeaderMap, header};

use crate::store;

const BROWSER: &str = "tidegate-browser";
const BROWSER_LASTS: Duration = Duration::from_secs(12 * 60 * 60);
const BROWSER_BYTES: usize = 16;

/// A random secret in a browser's cookie, to which a consent form and a sign-in at the issuer are bound.
pub struct Browser(pub String);

impl Browser {
    /// The browser's secret, or a new one that nothing is bound to yet. `base` is the address of the pages.
    pub fn of(headers: &HeaderMap, base: &str) -> store::Result<Self> {
        let name = name_at(base, BROWSER);
        let known = cookies(headers, &name).find(|value| hex::decode(value).is_ok_and(|it| it.len() == BROWSER_BYTES));
        match known {
            Some(known) => Ok(Self(known.into())),
            None => Ok(Self(hex::encode(store::random::<BROWSER_BYTES>()?))),
        }
    }

    /// The `Set-Cookie` value.
    pub fn cookie(&self, base: &str) -> String {
        set_cookie(base, BROWSER, &self.0, BROWSER_LASTS)
    }
}

/// The values of the request's cookies of one name. Another port can set cookies of our names, so there may be several.
pub fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a str> {
    (headers.get_all(header::COOKIE).iter())
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
        .filter_map(move |pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}

/// Under HTTPS, the prefix keeps a sibling domain from planting a cookie of this name.
pub(super) fn name_at(base: &str, name: &str) -> String {
    if base.starts_with("https:") { format!("__Host-{name}") } else { name.into() }
}

/// `SameSite=Lax` lets the cookie come along when an issuer sends the browser back.
pub(super) fn set_cookie(base: &str, name: &str, value: &str, lasts: Duration) -> String {
    let secure = if base.starts_with("https:") { "; Secure" } else { "" };
    format!("{}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", name_at(base, name), lasts.as_secs())
}
