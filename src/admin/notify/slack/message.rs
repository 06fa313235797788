//! What a message in Slack says. Whatever a caller or a tool wrote goes in as escaped plain text, so it can mention no
//! one and format nothing.

use serde_json::{Value, json};

use crate::admin::notify::news::News;
use crate::approval::{Shown, State, arguments_text, repeat_warning};
use crate::text;

/// Slack takes 3,000 characters in a section.
const MAX_TEXT: usize = 2_900;
const MAX_NAME: usize = 256;
pub const APPROVE: &str = "approve";
pub const DENY: &str = "deny";

/// `shown` is given where buttons work. They appear only if the message then has the whole, unmasked arguments.
pub fn message(news: &News, shown: Option<&Shown>) -> Value {
    let (approval, caller) = (&news.approval, news.approval.caller());
    let (tool, caller) = (text::clip(&approval.tool, MAX_NAME), text::clip(&caller, MAX_NAME));
    let (call, people) = (format!("{tool} on {}, called by {caller}", approval.upstream), news.decided_by().join(", "));
    let headline = match news.state() {
        State::Pending => format!("Approval needed: {call}"),
        State::Approved => format!("Approved by {people}: {call}"),
        State::Declined => format!("Denied by {people}: {call}"),
        State::Expired => format!("Expired: {call}"),
        _ => format!("Voided: {call}"),
    };
    let mut blocks = vec![section(&text::visible(&headline))];
    if let Some((shown, arguments)) = shown.filter(|_| news.opened).and_then(|it| Some((it, whole_arguments(it)?))) {
        let value = format!("{} {}", approval.id, shown.version);
        let button = |id: &str, label: &str, style: &str| json!({ "type": "button", "action_id": id, "text": plain(label), "style": style, "value": value });
        let buttons = [button(APPROVE, "Approve", "primary"), button(DENY, "Deny", "danger")];
        blocks.extend([
            section(&reasons(shown)),
            section(&arguments),
            json!({ "type": "actions", "elements": buttons }),
        ]);
    } else {
        // An app's message replaces the one that showed the call, so it goes on showing it.
        let preview = (news.opened || shown.is_some()).then_some(approval.preview.as_str());
        let details = [preview, news.reason()].into_iter().flatten().filter(|detail| !detail.is_empty());
        blocks.extend(details.map(|detail| section(&text::visible(detail))));
    }
    let label = if news.opened { "Review and decide" } else { "Details" };
    let link = json!({ "type": "mrkdwn", "verbatim": true, "text": format!("<{}|{label}>", escaped(&news.url)) });
    blocks.push(json!({ "type": "section", "text": link }));
    json!({ "text": escaped(&text::visible(&headline)), "mrkdwn": false, "unfurl_links": false, "blocks": blocks })
}

/// An answer that only one user sees, in the form that a `response_url` takes.
pub fn private(words: &str) -> Value {
    let words = text::visible(words);
    json!({
        "response_type": "ephemeral", "replace_original": false,
        "text": escaped(&words), "mrkdwn": false, "blocks": [section(&words)],
    })
}

/// `None` if they hold a secret, which must not reach Slack, or don't fit.
fn whole_arguments(shown: &Shown) -> Option<String> {
    let (arguments, preview) = (shown.arguments.as_ref()?.get(), shown.approval.preview.replace(['\n', '\r'], " "));
    let lines = (preview == arguments).then(|| arguments_text(arguments, usize::MAX).0)?;
    let text =
        if lines.is_empty() { "No arguments.".into() } else { format!("Arguments:\n{}", lines.trim_end_matches('\n')) };
    (escaped(&text).len() < MAX_TEXT).then_some(text)
}

/// The warnings come first, so that a cut never takes them.
fn reasons(shown: &Shown) -> String {
    let approval = &shown.approval;
    let mut lines = Vec::from_iter(approval.ran_before.map(|ran| repeat_warning(ran, approval.opened)));
    lines.extend(shown.previews.iter().filter_map(|preview| Some(format!("WARNING: {}", preview.warning.as_ref()?))));
    lines.push(format!("It waits because {}. {}", approval.need.why(approval.class), approval.outcome()));
    lines.extend(approval.need.messages.iter().cloned());
    lines.iter().map(|line| text::visible(line)).collect::<Vec<_>>().join("\n")
}

fn section(text: &str) -> Value {
    json!({ "type": "section", "text": plain(text) })
}

fn plain(text: &str) -> Value {
    json!({ "type": "plain_text", "emoji": false, "text": escaped(text) })
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            _ if escaped.len() >= MAX_TEXT => return escaped + "…",
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            c => escaped.push(c),
        }
    }
    escaped
}
