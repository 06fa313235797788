//! Where to say that an approval has opened or ended.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Template;

/// The shortest signing secret that Standard Webhooks allows.
const MIN_SECRET_BYTES: usize = 24;

/// One receiver of notifications. It has either a `webhook` and a `secret`, or a `slack`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NotifyFile {
    /// A URL that takes events signed as Standard Webhooks describes.
    webhook: Option<Template>,
    /// The webhook's signing secret: `whsec_` and 24 or more bytes in Base64.
    secret: Option<Template>,
    /// The URL of a Slack incoming webhook.
    slack: Option<Template>,
}

/// A checked receiver. It never prints, since a Slack URL is itself a credential.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "NotifyFile")]
#[schemars(with = "NotifyFile")]
pub enum Notify {
    Webhook {
        url: Url,
        secret: Vec<u8>,
    },
    Slack {
        url: Url,
    },
    /// It needs this environment variable. Commands that notify no one go on without it.
    Unset(Template),
}

impl Notify {
    pub(super) fn unset(&self) -> Option<&Template> {
        if let Self::Unset(template) = self { Some(template) } else { None }
    }
}

impl TryFrom<NotifyFile> for Notify {
    type Error = &'static str;

    fn try_from(file: NotifyFile) -> Result<Self, Self::Error> {
        let unset = [&file.webhook, &file.secret, &file.slack].into_iter().flatten().find(|it| it.missing().is_some());
        match (&file.webhook, &file.secret, &file.slack, unset) {
            (Some(_), Some(_), None, Some(unset)) | (None, None, Some(_), Some(unset)) => {
                Ok(Self::Unset(unset.clone()))
            }
            (Some(webhook), Some(key), None, None) => Ok(Self::Webhook { url: url(webhook)?, secret: secret(key)? }),
            (None, None, Some(slack), None) => Ok(Self::Slack { url: url(slack)? }),
            (Some(_), None, None, _) => Err("a `webhook` needs a `secret`; make one with `openssl rand -base64 32`"),
            _ => Err("each entry of `notify` has either `webhook` and `secret`, or `slack`"),
        }
    }
}

fn url(written: &Template) -> Result<Url, &'static str> {
    match Url::parse(written.as_str()) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("a `notify` URL takes no user or password; the receiver should check the signature instead")
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("a `notify` URL starts with https:// or http://"),
    }
}

fn secret(written: &Template) -> Result<Vec<u8>, &'static str> {
    let encoded = written.as_str().trim();
    (BASE64_STANDARD.decode(encoded.strip_prefix("whsec_").unwrap_or(encoded)).ok())
        .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
        .ok_or("a webhook's `secret` is 24 or more bytes in Base64; make one with `openssl rand -base64 32`")
}

impl std::fmt::Debug for Notify {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Notify(…)")
    }
}
