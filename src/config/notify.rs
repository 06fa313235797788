//! Where to say that an approval has opened or ended.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Template;
use super::oauth::is_loopback;
use crate::principal::Selector;

/// The shortest signing secret that Standard Webhooks allows.
const MIN_SECRET_BYTES: usize = 24;
const SLACK_API: &str = "https://slack.com/api/";

/// One receiver of notifications. It has a `webhook` and a `secret`, or a `slack`, or a `slack_app`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NotifyFile {
    /// A URL that takes events signed as Standard Webhooks describes.
    webhook: Option<Template>,
    /// The webhook's signing secret: `whsec_` and 24 or more bytes in Base64.
    secret: Option<Template>,
    /// The URL of a Slack incoming webhook. Its messages link to the console.
    slack: Option<Template>,
    /// A Slack app in Socket Mode. Its messages have buttons to approve and deny.
    slack_app: Option<SlackAppFile>,
    /// Tell this receiver only of these calls.
    #[serde(default)]
    only: Selector,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SlackAppFile {
    /// The id of the channel to post in, such as `C0123ABCD`. Invite the app there.
    channel: String,
    /// The bot token, `xoxb-…`, with the scopes `chat:write` and `commands`.
    bot_token: Template,
    /// The app-level token, `xapp-…`, with the scope `connections:write`.
    app_token: Template,
    /// Where Slack's Web API is, if not at `https://slack.com/api/`.
    api_url: Option<String>,
}

/// A checked receiver. It never prints, since a Slack URL is itself a credential.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "NotifyFile")]
#[schemars(with = "NotifyFile")]
pub struct Notify {
    pub to: Receiver,
    pub only: Selector,
}

#[derive(Clone, PartialEq)]
pub enum Receiver {
    Webhook {
        url: Url,
        secret: Vec<u8>,
    },
    Slack {
        url: Url,
    },
    SlackApp {
        app: SlackApp,
        channel: String,
    },
    /// It needs this environment variable. Commands that notify no one go on without it.
    Unset(Template),
}

#[derive(Clone, PartialEq)]
pub struct SlackApp {
    /// Ends in a slash.
    pub api: Url,
    pub bot_token: String,
    pub app_token: String,
}

impl Notify {
    pub(super) fn unset(&self) -> Option<&Template> {
        if let Receiver::Unset(template) = &self.to { Some(template) } else { None }
    }
}

impl TryFrom<NotifyFile> for Notify {
    type Error = &'static str;

    fn try_from(file: NotifyFile) -> Result<Self, Self::Error> {
        let unset = |templates: &[&Template]| {
            templates.iter().find(|it| it.missing().is_some()).map(|unset| Ok(Receiver::Unset((*unset).clone())))
        };
        let to = match (&file.webhook, &file.secret, &file.slack, &file.slack_app) {
            (Some(webhook), Some(key), None, None) => unset(&[webhook, key])
                .unwrap_or_else(|| Ok(Receiver::Webhook { url: url(webhook)?, secret: secret(key)? })),
            (None, None, Some(slack), None) => {
                unset(&[slack]).unwrap_or_else(|| Ok(Receiver::Slack { url: url(slack)? }))
            }
            (None, None, None, Some(app)) => unset(&[&app.bot_token, &app.app_token]).unwrap_or_else(|| slack_app(app)),
            (Some(_), None, None, None) => Err("a `webhook` needs a `secret`; make one with `openssl rand -base64 32`"),
            _ => Err("each entry of `notify` has `webhook` and `secret`, or `slack`, or `slack_app`"),
        };
        Ok(Self { to: to?, only: file.only })
    }
}

fn slack_app(file: &SlackAppFile) -> Result<Receiver, &'static str> {
    let token = |written: &Template, prefix: &str| {
        let token = written.as_str().trim();
        (token.starts_with(prefix) && token.bytes().all(|byte| byte.is_ascii_graphic())).then(|| token.to_owned())
    };
    let bot_token = token(&file.bot_token, "xoxb-").ok_or("`bot_token` is the Slack token that starts with xoxb-")?;
    let app_token = token(&file.app_token, "xapp-").ok_or("`app_token` is the Slack token that starts with xapp-")?;
    if file.channel.is_empty() || !file.channel.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()) {
        return Err("`channel` is a Slack channel's id, such as C0123ABCD, and not its name");
    }
    let api = Url::parse(&format!("{}/", file.api_url.as_deref().unwrap_or(SLACK_API).trim_end_matches('/'))).ok();
    let api = api.filter(|api| api.scheme() == "https" || api.scheme() == "http" && is_loopback(api));
    let api = api.ok_or("`api_url` starts with https://")?;
    Ok(Receiver::SlackApp { app: SlackApp { api, bot_token, app_token }, channel: file.channel.clone() })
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
