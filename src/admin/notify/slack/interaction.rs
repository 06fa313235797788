//! What people do in Slack: press a button, or type `/tidegate`.

use std::time::Duration;

use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::channel;
use super::message::{self, APPROVE, DENY};
use crate::admin::action::{Action, Reply};
use crate::admin::notify::post::{Failure, post};
use crate::admin::{perform, slack_links};
use crate::approval::{AdminError, Answer, Effect, State, recorded, require};
use crate::config::SlackApp;
use crate::gateway::Gateway;
use crate::principal::{Principal, Right, Who};
use crate::store::Topic;

/// How long an interaction is remembered, so that one which Slack delivers again does nothing.
const REMEMBERED: Duration = Duration::from_secs(60 * 60);

/// An envelope's `payload`, in the parts that matter here.
#[derive(Deserialize)]
pub struct Interaction {
    trigger_id: String,
    response_url: Url,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Kind {
    Press { user: User, container: Container, actions: [Button; 1] },
    Command { user_id: String, text: String },
}

#[derive(Deserialize)]
struct User {
    id: String,
}

#[derive(Deserialize)]
struct Container {
    channel_id: String,
    message_ts: String,
}

#[derive(Deserialize)]
struct Button {
    action_id: String,
    /// The approval's id and its version as shown.
    value: String,
}

impl Interaction {
    pub async fn handle(&self, gateway: &Gateway, app: &SlackApp) -> Result<(), Failure> {
        let (nonce, until) = (format!("slack {}", self.trigger_id), chrono::Utc::now() + REMEMBERED);
        match gateway.services().store.spend(nonce.as_bytes(), until).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(error) => return self.answer(Err(error.into())).await,
        }
        match &self.kind {
            Kind::Command { user_id, text } => self.answer(command(gateway, user_id, text).await).await,
            Kind::Press { user, container, actions: [button] } => {
                let (id, version) = button.value.split_once(' ').unwrap_or_default();
                let answered = self.answer(press(gateway, &user.id, &button.action_id, id, version).await).await;
                let message = (container.channel_id.as_str(), container.message_ts.as_str());
                channel::update(gateway, app, id, message, Value::Null).await.and(answered)
            }
        }
    }

    async fn answer(&self, outcome: Result<String, AdminError>) -> Result<(), Failure> {
        let words = outcome.unwrap_or_else(|error| format!("That did not work: {error}"));
        post(&self.response_url, HeaderMap::new(), message::private(&words).to_string()).await.map(drop)
    }
}

async fn press(gateway: &Gateway, user: &str, button: &str, id: &str, version: &str) -> Result<String, AdminError> {
    let answer = match button {
        APPROVE => Answer::Approve,
        DENY => Answer::Deny { reason: None },
        _ => return Err(AdminError::Invalid("this button is not known".into())),
    };
    let action = Action::Decide { id: id.into(), answer, version: Some(version.into()) };
    let decided = async { perform::of(gateway).perform(&linked(gateway, user).await?, action).await }.await;
    if let Err(error @ (AdminError::Forbidden(_) | AdminError::NotFound(_))) = &decided {
        refused(gateway, user, json!({ "approval_id": id, "cause": error.to_string() })).await;
    }
    Ok(match decided? {
        Reply::Decided(approval) if approval.state == State::Pending => format!("Counted. {}", approval.outcome()),
        Reply::Decided(approval) => approval.outcome(),
        _ => "Done.".into(),
    })
}

async fn command(gateway: &Gateway, user: &str, text: &str) -> Result<String, AdminError> {
    // Copied from a page, the code may come with Slack's marks for code around it.
    match text.replace('`', " ").split_whitespace().collect::<Vec<_>>()[..] {
        ["link", code] => link(gateway, user, code).await,
        ["unlink"] => {
            perform::of(gateway).perform(&linked(gateway, user).await?, Action::UnlinkSlack).await?;
            Ok("You no longer decide in Slack.".into())
        }
        _ => {
            let who = linked(gateway, user).await?;
            Ok(format!("You decide as {}. `/tidegate unlink` ends that.", who.person))
        }
    }
}

async fn link(gateway: &Gateway, user: &str, code: &str) -> Result<String, AdminError> {
    let (services, now) = (gateway.services(), chrono::Utc::now());
    let cause = "this code is wrong, used or over 10 minutes old; get a new one";
    let Some(principal) = slack_links::holder(&services.store, code, now).await? else {
        refused(gateway, user, json!({ "cause": cause })).await;
        return Err(AdminError::Forbidden(cause.into()));
    };
    let who = current(gateway, &principal).await?;
    require(&who, Right::Decide)?;
    let mut tx = services.store.change(Topic::Keys).await?;
    if !slack_links::link(&mut tx, code, user, now).await? {
        return Err(AdminError::Forbidden(cause.into()));
    }
    recorded(&services.journal, Effect::Loosens, (&who, "slack_linked", json!({ "user": user })), tx.commit()).await?;
    Ok(format!("You now decide as {}.", who.person))
}

/// The person whom a Slack user is linked to.
async fn linked(gateway: &Gateway, user: &str) -> Result<Who, AdminError> {
    let Some(principal) = slack_links::principal(&gateway.services().store, user).await? else {
        let console = gateway.services().console.url(&gateway.config());
        return Err(AdminError::Forbidden(format!(
            "your Slack user is not linked to an approver. Get a code at {console}/slack or from `tidegate slack link`"
        )));
    };
    current(gateway, &principal).await
}

/// With the rights that they have now.
async fn current(gateway: &Gateway, principal: &Principal) -> Result<Who, AdminError> {
    let who = match principal {
        Principal::Operator => Some(Who::operator()),
        Principal::Key(name) => gateway.services().keys.named(name).map(|(holder, _)| Who::of(&holder.caller)),
        Principal::Token { subject, .. } => match gateway.sign_ins() {
            Some(sign_ins) => {
                let unchecked = |error| AdminError::Forbidden(format!("your sign-in can't be checked: {error}"));
                // Another issuer may give the same subject to someone else.
                sign_ins.who_is(subject).await.map_err(unchecked)?.filter(|who| who.principal == *principal)
            }
            None => None,
        },
    };
    let cause = "the key or the sign-in that you linked no longer works. Sign in to the console, or link again";
    who.ok_or_else(|| AdminError::Forbidden(cause.into()))
}

async fn refused(gateway: &Gateway, user: &str, details: Value) {
    // The journal says for itself when it is unwritable.
    let _ = gateway.services().journal.event(&format!("slack:{user}"), "slack_refused", details).await;
}
