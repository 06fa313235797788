//! Tidegate as an OAuth client: the tokens that it sends to an upstream, and the sign-in that gets them.

mod assertion;
mod challenge;
mod credential;
mod discovery;
mod login;
mod renewal;
mod saved;
mod token;

pub(super) use self::credential::Credential;
pub(super) use self::discovery::plain_url;
pub use self::login::SignIn;
pub(super) use self::renewal::{Proof, Source};
pub(super) use self::saved::Login;
