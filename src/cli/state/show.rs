//! An approval and a decision on it, as the terminal shows them.

use std::fmt::Write;

use super::operator::{Operator, ask, moment, time_left};
use crate::admin::Action;
use crate::approval::{Answer, Approval, Shown, State, arguments_text};
use crate::cli::output;
use crate::text::visible;

/// The calls that a grant lets through unless it is told.
pub const USUAL_CALLS: u32 = 20;

/// `version` is that of the approval as it was shown, if it was.
pub async fn decide(operator: &Operator, id: String, answer: Answer, version: Option<String>) -> anyhow::Result<()> {
    let approval = ask!(operator, Action::Decide { id, answer, version } => Decided);
    output::line(visible(&format!(
        "{}: {} by {}. {}",
        approval.id,
        approval.tool,
        approval.caller(),
        approval.outcome()
    )))?;
    if approval.state == State::Approved {
        let freezes = ask!(operator, Action::ListFreezes => Freezes);
        if let Some(freeze) = freezes.iter().find(|it| approval.is_under(&it.scope)) {
            output::note(format!("warning: unless it only reads, it can't run while {} is frozen", freeze.scope));
        }
    }
    Ok(())
}

/// Text from the caller or the upstream stays on its own line or behind a margin, so it can't pass for ours.
pub fn describe(shown: &Shown) -> String {
    let Approval { id, state, key, owner, upstream, tool, class, need, votes, .. } = &shown.approval;
    let (approval, mut out) = (&shown.approval, String::new());
    let mut field = |name: &str, value: &str| _ = writeln!(out, "{name:<12}{}", visible(value));
    field("approval", id);
    field(
        "state",
        &if state.is_open() { format!("{state}, {} left", time_left(approval.expires)) } else { state.to_string() },
    );
    field("opened", &moment(approval.opened));
    field("key", &if key == owner { key.clone() } else { format!("{key}, owned by {owner}") });
    if !approval.groups.is_empty() {
        field("groups", &approval.groups.join(", "));
    }
    field("tool", &format!("{upstream}/{tool} ({class})"));
    approval.description.iter().for_each(|description| field("described", description));
    if need.by_class {
        field("why", &format!("{class} tools need approval"));
    }
    need.rules.iter().for_each(|rule| field("why", &format!("rule {rule}")));
    need.messages.iter().for_each(|message| field("note", message));
    if let Some(ran) = approval.ran_before.filter(|_| state.is_open()) {
        field("warning", &crate::approval::repeat_warning(ran, chrono::Utc::now()));
    }
    for over in &need.budgets {
        let (rule, amount, left, max, window) = (&over.rule, over.amount, over.left, over.max, over.window);
        field("over budget", &format!("rule {rule}: this takes {amount}, and {left} of {max} per {window} is left"));
    }
    votes.iter().for_each(|vote| field("approved by", &vote.person));
    if *state == State::Pending {
        field("needs", &need.missing(votes).join(" and "));
    }
    if let Some(denial) = &approval.denial {
        field("denied by", &denial.by);
        denial.reason.iter().for_each(|reason| field("reason", reason));
    }
    approval.call_id.iter().for_each(|call| field("call", call));
    approval.gave.iter().for_each(|gave| field("gave", &format!("grant {} for {}", gave.grant_id, gave.covers)));
    match &shown.arguments {
        None => field("arguments", &format!("erased; masked, they began {}", approval.preview)),
        Some(arguments) => {
            out += "arguments\n";
            out += &arguments_text(arguments.get(), usize::MAX).0;
        }
    }
    shown.previews.iter().for_each(|preview| out += &preview.text());
    if !shown.scope.is_empty() {
        out += "A grant of calls like this one would cover:\n";
        shown.scope.iter().for_each(|limit| _ = writeln!(out, "  {}", visible(limit)));
    }
    if !shown.siblings.is_empty() {
        out += "These calls also wait. A grant releases only those that you name:\n";
    }
    for other in &shown.siblings {
        let likeness = if other.in_scope { "like this one" } else { "not like this one" };
        let _ = write!(out, "{} ({likeness})\n{}", other.id, arguments_text(&other.arguments, usize::MAX).0);
    }
    out.truncate(out.trim_end_matches('\n').len());
    out
}
