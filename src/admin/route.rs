//! Where the admin API takes each action, for a command that is given `--gateway`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::action::Action;
use crate::approval::{Answer, Filter};

/// The path under `/api/`, and the body if it is a POST.
pub fn route(action: Action) -> (String, Option<Value>) {
    let part = |name: &str| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
    let (get, post) = (|path: &str| (path.to_owned(), None), |path: &str, body| (path.to_owned(), Some(body)));
    match action {
        Action::ListApprovals(Filter { all, approved, person, upstream, tool, after, .. }) => {
            let [person, upstream, tool] = [person, upstream, tool].map(|name| part(&name));
            get(&format!(
                "approvals?all={all}&approved={approved}&person={person}&upstream={upstream}&tool={tool}&after={after}"
            ))
        }
        Action::ShowApproval { id } => get(&format!("approvals/{}", part(&id))),
        Action::Decide { id, answer, version } => {
            let (verb, body) = match answer {
                Answer::Approve => ("approve", json!({})),
                Answer::Deny { reason } => ("deny", json!({ "reason": reason })),
                Answer::Grant(terms) => ("grant", json!(terms)),
            };
            let version = version.map(|version| format!("?version={}", part(&version))).unwrap_or_default();
            post(&format!("approvals/{}/{verb}{version}", part(&id)), body)
        }
        Action::ListGrants => get("grants"),
        Action::RevokeGrant { id } => post(&format!("grants/{}/revoke", part(&id)), json!({})),
        Action::ListBudgets => get("budgets"),
        Action::ListFreezes => get("freezes"),
        Action::Freeze { scope, reason, force } => {
            let mut body = json!(scope);
            (body["reason"], body["force"]) = (json!(reason), json!(force));
            post("freeze", body)
        }
        Action::Unfreeze { scope } => post("unfreeze", json!(scope)),
        Action::ListTools { upstream: None } => get("tools"),
        Action::ListTools { upstream: Some(upstream) } => get(&format!("tools?upstream={}", part(&upstream))),
        Action::AcceptTool { upstream, tool, digest } => {
            post("tools/accept", json!({ "upstream": upstream, "tool": tool, "digest": digest }))
        }
        Action::ListKeys => get("keys"),
        Action::CreateKey(new) => post("keys", json!(new)),
        Action::EditKey { name, edit } => post(&format!("keys/{}/edit", part(&name)), json!(edit)),
        Action::RotateKey { name, prefix } => {
            post(&format!("keys/{}/rotate", part(&name)), json!({ "prefix": prefix }))
        }
        Action::RevokeKey { name } => post(&format!("keys/{}/revoke", part(&name)), json!({})),
        Action::LinkSlack => post("slack/link", json!({})),
        Action::UnlinkSlack => post("slack/unlink", json!({})),
        Action::RotateSigningSecret => post("seal/rotate", json!({})),
    }
}
