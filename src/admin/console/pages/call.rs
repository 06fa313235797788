//! One call's whole story, for as long as the log keeps it.

use std::ops::ControlFlow;

use askama::Template;
use axum::Extension;
use axum::extract::Path;
use axum::response::Response;
use chrono::TimeDelta;

use super::assets;
use super::visit::{Frame, Visit, draw};
use crate::admin::console::arguments::Arguments;
use crate::admin::console::problem::Result;
use crate::admin::console::reads::{SEARCH_FOR, SeenLog};
use crate::admin::console::show;
use crate::analysis::explain;
use crate::audit::{Entry, Note, Query, Row};
use crate::catalog::Tool;
use crate::config::Config;
use crate::mcp::Outcome;
use crate::text;
use crate::tools::pins::{self, Pin};

const MAX_STORY: usize = 50;

#[derive(Template)]
#[template(path = "call.html", config = "src/admin/console/askama.toml")]
struct CallPage {
    frame: Frame,
    call: Row,
    why: Vec<String>,
    /// The decisions on its approval or its grant, and the other tries of the same call, oldest first.
    story: Vec<Entry>,
    /// Whether the log may have more of the story.
    is_story_cut: bool,
}

pub async fn page(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Result<Response> {
    let (call, frame) = (visit.console.call(&visit.who, &id).await?, visit.frame("Calls").await?);
    let (config, store) = (visit.console.gateway.config(), &visit.console.gateway.services().store);
    let identity = config.upstreams.get(&call.upstream).map_or(&call.upstream, |upstream| &upstream.identity);
    let pin = pins::find(store, identity, call.tool.as_deref().unwrap_or_default()).await?;
    let (story, is_story_cut) = story(&visit, &call).await?;
    draw(move || CallPage { why: why(&call, &config, pin), frame, call, story, is_story_cut }).await
}

/// The approval or the grant that the call went by.
fn authority(call: &Row) -> Option<&String> {
    let grant = call.notes.iter().find_map(|note| if let Note::Grant { id } = note { Some(id) } else { None });
    call.approval_id.as_ref().or(grant)
}

/// Approvals and grants last a day at most, so their entries lie within a day of the call.
async fn story(visit: &Visit, call: &Row) -> Result<(Vec<Entry>, bool)> {
    let Some(id) = authority(call) else { return Ok((Vec::new(), false)) };
    let (since, until) = (Some(call.time - TimeDelta::days(1)), Some(call.time + TimeDelta::days(1)));
    let query = Query { since, until, approval_id: Some(id.clone()), events: true, ..Query::default() };
    let read = move |log: SeenLog| {
        let mut story = Vec::new();
        let reached = log.search(query, Some(SEARCH_FOR), |entry| {
            story.insert(0, entry);
            if story.len() < MAX_STORY { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        let is_cut = reached.is_some() || story.len() == MAX_STORY;
        Ok((story, is_cut))
    };
    visit.console.read_log(&visit.who, read).await
}

/// The log names the rule and the class. What the rule says, and why the tool has that class, are as of now.
fn why(call: &Row, config: &Config, pin: Option<Pin>) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some(name) = &call.rule {
        sentences.push(format!("Rule `{name}` decided."));
        match config.policy.rules().iter().find(|rule| *rule.name == **name) {
            Some(rule) => {
                sentences.extend(rule.origin.iter().map(|origin| format!("It comes from {origin}.")));
                sentences.extend(rule.when.as_deref().map(|when| format!("Its condition is now `{when}`.")));
                sentences.extend(rule.message.iter().map(|message| format!("Its message is now: {message}")));
            }
            None => sentences.push("The config in force has no rule of that name.".into()),
        }
    }
    if let (Some(class), Some(name), "tools/call") = (call.class, &call.tool, call.method.as_str()) {
        let tool = pin.as_ref().and_then(|pin| Tool::parse(&pin.definition));
        let (present, reason) = explain::class_of(&config.policy, &call.upstream, name, tool.as_ref(), pin.as_ref());
        let own = call.notes.iter().find_map(|note| match note {
            Note::Class { tool_class, reason } => Some(format!("Its tool was {tool_class}, but {reason}.")),
            _ => None,
        });
        sentences.push(match own {
            Some(own) => format!("The call was judged as {class}. {own}"),
            None if present == class => format!("The tool is {class}: {reason}."),
            None => format!("The call was judged as {class}. The tool is now {present}: {reason}."),
        });
    }
    sentences.extend(call.notes.iter().flat_map(words));
    sentences
}

fn words(note: &Note) -> Vec<String> {
    vec![match note {
        Note::Schema { errors } => return errors.iter().map(ToString::to_string).collect(),
        Note::Class { .. } => return Vec::new(),
        Note::UnknownTool { nearest: Some(name) } => format!("No such tool; the nearest is {name}."),
        Note::UnknownTool { nearest: None } => "No such tool.".into(),
        Note::Shadow { rule, action } => format!("Shadow rule {rule} matched, and would {action}."),
        Note::Observed { outcome, .. } => format!("Outside observe mode, this would have been {outcome}."),
        Note::Defaults { fields } => format!("Defaults were used for {}.", fields.join(", ")),
        Note::ConditionError { rule, error } => format!("The condition of rule {rule} failed: {error}"),
        Note::Repeat { of } => format!("This repeats call {of}."),
        Note::Grant { id } => format!("Grant {id} stood in for an approval."),
        Note::Continuation => "This carries answers that the upstream asked for.".into(),
        Note::Query { query } => format!("It was sent with the query ?{query}"),
    }]
}

impl CallPage {
    fn facts(&self) -> Vec<(&'static str, String)> {
        let call = &self.call;
        let facts = [
            ("Groups", call.groups.join(", ")),
            ("Plan", call.plan.clone().unwrap_or_default()),
            ("Upstream", call.upstream.clone()),
            ("Method", call.method.clone()),
            ("Approved by", call.approved_by.join(", ")),
            ("Took", show::millis(call.duration_ms)),
            ("In the upstream", show::millis(call.upstream_ms)),
            ("Result", show::bytes(call.result_bytes)),
            ("From", call.peer.map(|peer| peer.to_string()).unwrap_or_default()),
            ("Session", call.session.clone().unwrap_or_default()),
            ("Made by", if call.own { "the gateway itself".into() } else { String::new() }),
        ];
        facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    fn whole_story(&self) -> String {
        self.frame.link("/calls", [("approval_id", authority(&self.call))])
    }
}
