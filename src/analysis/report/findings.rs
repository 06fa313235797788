//! Putting evidence into words: what happened, and what to change.

use std::collections::HashMap;

use super::evidence::{Casebook, Evidence, Mistake, Topic};
use super::sequence::{DUPLICATE_WITHIN, POLL_WITHIN, UNCHANGED};
use super::{Finding, Kind, ToolUse, bytes, counted, millis, number};
use crate::catalog::{Fault, Tool};
use crate::text;

/// The size from which a result is a finding: about 4,000 tokens.
pub const LARGE: u64 = 16 << 10;

/// The most variants, and the most unused tools, that a finding names.
const MAX_VARIANTS_SHOWN: usize = 6;
const MAX_NAMES_SHOWN: usize = 30;
/// A rough size of a token, for English and JSON.
const BYTES_PER_TOKEN: f64 = 4.0;

pub fn ranked(book: Casebook, tools: &[ToolUse], mut findings: Vec<Finding>) -> Vec<Finding> {
    let all_bytes = tools.iter().map(|tool| tool.total_bytes as f64).sum();
    let calls: HashMap<_, _> = tools.iter().map(|tool| ((&*tool.upstream, &*tool.tool), tool.calls)).collect();
    for (topic, evidence) in book.topics {
        // An error text works only if most of those who read it got it right next time.
        if topic.kind == Kind::Recovered && 2.0 * evidence.calls as f64 <= evidence.sum {
            continue;
        }
        let of = calls.get(&(&*topic.upstream, topic.tool.as_deref().unwrap_or_default())).copied();
        let (title, details, suggestion) = words(&topic, &evidence, of.unwrap_or(evidence.calls), all_bytes);
        let (Topic { kind, upstream, tool, subject, mistake }, Evidence { calls, examples, .. }) = (topic, evidence);
        let fault = mistake.map(|mistake| mistake.fault);
        findings.push(Finding { kind, upstream, tool, subject, fault, calls, title, details, suggestion, examples });
    }
    findings.sort_by_cached_key(|found| {
        (std::cmp::Reverse(found.calls), found.kind, found.upstream.clone(), found.title.clone(), found.subject.clone())
    });
    findings
}

pub fn never_called(upstream: &str, unused: &[Tool], calls: u64) -> Option<Finding> {
    let mut names: Vec<_> =
        unused.iter().take(MAX_NAMES_SHOWN).map(|tool| format!("`{}`", text::clip(&tool.name, 80))).collect();
    names.extend((unused.len() > names.len()).then(|| format!("and {} more", unused.len() - MAX_NAMES_SHOWN)));
    let size = unused.iter().map(|tool| tool.definition.to_string().len()).sum::<usize>() as f64;
    (!unused.is_empty()).then(|| Finding {
        kind: Kind::NeverCalled,
        upstream: upstream.into(),
        tool: None,
        subject: None,
        fault: None,
        calls: 0,
        title: format!(
            "{} of `{upstream}` went unused in {}",
            counted(unused.len() as u64, "tool"),
            counted(calls, "call")
        ),
        details: vec![names.join(", "), format!("The definitions cost {} in every conversation.", tokens(size))],
        suggestion:
            "Remove what no task needs. Where a task did need the tool, open its description with when to use it."
                .into(),
        examples: Vec::new(),
    })
}

/// The title, the details and the suggestion. `of` is how often the tool was called.
fn words(topic: &Topic, evidence: &Evidence, of: u64, all_bytes: f64) -> (String, Vec<String>, String) {
    let (tool, subject) = (topic.tool.as_deref().unwrap_or_default(), topic.subject.as_deref().unwrap_or_default());
    let share = format!("{} of {}", number(evidence.calls), counted(of, "call"));
    let times = if evidence.calls == 1 { "once".into() } else { counted(evidence.calls, "time") };
    if let Some(mistake) = &topic.mistake {
        return wrong_argument(tool, subject, mistake, evidence, &share);
    }
    let sample = evidence.sample.as_deref();
    let error = format!("The newest error: {}", text::clip(sample.unwrap_or(subject), 300).replace('\n', " "));
    let (title, details, suggestion) = match topic.kind {
        Kind::UnknownTool | Kind::WrongArgument => {
            let suggestion = match sample {
                Some(nearest) => format!(
                    "Models reach for `{tool}` when they mean `{nearest}`. Rename it or add an alias, and look for \
                     the wrong name in descriptions and prompts."
                ),
                None => {
                    "Models expect this tool. Add it, or say in the server's instructions what to use instead.".into()
                }
            };
            let nearest = sample
                .map_or("No listed tool has a similar name.".into(), |name| format!("Nearest real tool: `{name}`."));
            return (format!("`{tool}` does not exist, and was called {times}"), vec![nearest], suggestion);
        }
        Kind::ServerError => (
            format!("`{tool}` failed at the server in {share}"),
            vec![error],
            "If the calls were right, fix the server. If they were wrong, state the rule in the tool's description or \
             schema, and make the error name the argument and a valid value.",
        ),
        Kind::NoResult => (
            format!("`{tool}` gave no result in {share}"),
            vec![error],
            "Check that the server is up, and that it accepts the gateway's credential. If the work is slow, return a \
             job id at once, with a second tool that reports on the job.",
        ),
        Kind::WouldBeStopped => (
            format!("Outside observe mode, `{tool}` would have been stopped in {share}"),
            vec![format!("No rule names these calls. Outcomes: {}.", variants(evidence))],
            "See why with `tidegate explain`. If the tool's class is wrong, set it with `classify`; if these calls are \
             harmless, add an allow rule.",
        ),
        Kind::RetriedUnchanged => (
            format!("`{tool}` failed and was retried unchanged {times}"),
            vec![error],
            "The error text did not tell the model what to do. Name the wrong argument and a valid value, or say that \
             retrying will not help.",
        ),
        Kind::Recovered => (
            format!(
                "`{tool}` failed and the next try worked, after {} of {}",
                number(evidence.calls),
                counted(evidence.sum as u64, "such failure")
            ),
            vec![error, format!("Arguments on the next try: {}.", variants(evidence))],
            match evidence.variants().first() {
                Some((UNCHANGED, _)) => "The same call worked later, so retry inside the server.",
                _ => "This error text works. Put its rule in the tool's description to save the first try.",
            },
        ),
        Kind::DuplicateSubmit => (
            format!("`{tool}` was submitted again with identical arguments in {share}"),
            vec![format!(
                "Repeats within {:.0} s, or within a rule's window: {}.",
                DUPLICATE_WITHIN / 1000.0,
                variants(evidence)
            )],
            "Say in the result that the work is done or under way, with its id. Accept an idempotency key, or give the \
             tool a `dedupe` rule.",
        ),
        Kind::TightPolling => (
            format!("`{tool}` was polled in {share}"),
            vec![format!(
                "Up to {:.0} identical calls in a row, each within {:.0} s of the last.",
                evidence.most,
                POLL_WITHIN / 1000.0
            )],
            "Say in the result how long to wait before asking again, or let the call wait some seconds for a change.",
        ),
        Kind::Slow => (
            format!("`{tool}` was slow in {share}"),
            vec![format!(
                "Those took {} on average and {} at most.",
                millis(evidence.sum / evidence.calls as f64),
                millis(evidence.most)
            )],
            "Clients give up after 60 s, and the model then submits again. Return a job id at once, with a second \
             tool that reports on the job.",
        ),
        Kind::CutResults => (
            format!("`{tool}` had its result cut in {share}"),
            vec![format!("The largest was {}, {}.", bytes(evidence.most), tokens(evidence.most))],
            "Give the tool a limit and a cursor, or a filter, and make the default small.",
        ),
        Kind::LargeResults => (
            format!("`{tool}` returned {} or more in {share}", bytes(LARGE as f64)),
            vec![format!(
                "Together {}, {}: {:.0}% of all result bytes.",
                bytes(evidence.sum),
                tokens(evidence.sum),
                100.0 * evidence.sum / f64::max(all_bytes, evidence.sum)
            )],
            "Return only the fields that a model acts on, and offer the rest by id or behind a `detail` argument.",
        ),
        Kind::RuleFires => (
            format!("Rule `{subject}` fired on {}", counted(evidence.calls, "call")),
            vec![format!("Outcomes: {}.", variants(evidence))],
            "If these calls are wrong, state the limit in the tool's description, so that models stop trying. If they \
             are right, narrow the rule, and check the change with `tidegate replay`.",
        ),
        Kind::ConditionError => (
            format!("The condition of rule `{subject}` failed on {}", counted(evidence.calls, "call")),
            vec![format!("Causes: {}.", variants(evidence))],
            "A condition that fails takes the stricter outcome. Guard an optional argument with `has(args.name)`; \
             a wrong type is best fixed in the description of its field.",
        ),
        Kind::AlwaysApproved => (
            format!("`{tool}` was approved {times} and never declined"),
            Vec::new(),
            "People stop reading what they always grant. Add an allow rule whose `when` covers the harmless cases, \
             with a budget.",
        ),
        Kind::NeverAnswered | Kind::NeverCalled => (
            format!(
                "{} of {} for `{tool}` got no answer while the caller waited",
                number(evidence.calls),
                counted(evidence.most as u64, "approval")
            ),
            Vec::new(),
            "Make sure that an approver is notified, or deny the tool with a `message`, so that the model does not wait.",
        ),
    };
    (title, details, suggestion.into())
}

fn wrong_argument(
    tool: &str,
    field: &str,
    mistake: &Mistake,
    evidence: &Evidence,
    share: &str,
) -> (String, Vec<String>, String) {
    let (field, expected) = (if field.is_empty() { "arguments" } else { field }, &mistake.expected);
    let arrived = vec![format!("Expected {expected}. What arrived: {}.", variants(evidence))];
    let only = match evidence.variants()[..] {
        [(only, _)] => only.to_owned(),
        _ => "something else".into(),
    };
    let (what, details, suggestion) = match (mistake.fault, &mistake.meant) {
        (Fault::WrongType, _) => {
            let suggestion = format!("Give a valid example in the description of `{field}`, or accept what arrives.");
            (format!("{expected} expected, {only}"), arrived, suggestion)
        }
        (Fault::Missing, _) => (
            "required, but missing".into(),
            vec![format!("Expected {expected}.")],
            format!("Give `{field}` a default, or say in the tool's description where its value comes from."),
        ),
        (Fault::UnknownField | Fault::WrongCase, nearest) => {
            let suggestion = match nearest {
                Some(name) => format!("Models say `{field}` for `{name}`. Rename the field, or accept both."),
                None => {
                    format!("Models expect `{field}`. Add it, or say in the description how to get the same effect.")
                }
            };
            ("no such field, yet sent".into(), vec![format!("Expected {expected}.")], suggestion)
        }
        (Fault::NotInEnum, _) => (
            "a value was guessed".into(),
            arrived,
            format!(
                "List the values in the description of `{field}`, each with its meaning, or accept the common guesses."
            ),
        ),
        _ => (
            format!("{expected} expected, something else"),
            arrived,
            format!(
                "State the constraint in the description of `{field}`, with a valid example: models skim keywords in a schema."
            ),
        ),
    };
    (format!("`{tool}`, `{field}`: {what} in {share}"), details, suggestion)
}

fn variants(evidence: &Evidence) -> String {
    let variants = evidence.variants();
    let shown = variants.iter().take(MAX_VARIANTS_SHOWN);
    let others = evidence.calls.saturating_sub(shown.clone().map(|(_, count)| count).sum());
    let shown = shown.copied().chain((others > 0).then_some(("others", others)));
    shown.map(|(variant, count)| format!("{variant} ({})", number(count))).collect::<Vec<_>>().join(", ")
}

fn tokens(bytes: f64) -> String {
    let tokens = (bytes / BYTES_PER_TOKEN).ceil().max(1.0) as u64;
    let step = 10u64.pow(tokens.ilog10().saturating_sub(1));
    format!("about {}", counted((tokens + step / 2) / step * step, "token"))
}
