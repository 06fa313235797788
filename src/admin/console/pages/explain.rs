//! What the gateway would do with a call, and why. No tool is called.

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::Deserialize;

use super::assets;
use super::visit::{Frame, Visit, ask, draw, filled, listed};
use crate::admin::action::Action;
use crate::admin::console::problem::{Problem, Result};
use crate::admin::console::reads::SEARCH_FOR;
use crate::admin::console::show;
use crate::analysis::explain::{self, Explanation, Question};
use crate::audit::{self, Row};
use crate::catalog::{Class, Tool};
use crate::config::Upstream;
use crate::limit;
use crate::principal::Caller;
use crate::text;
use crate::tools::pins::Pin;

#[derive(Template)]
#[template(path = "explain.html", config = "src/admin/console/askama.toml")]
struct ExplainPage {
    frame: Frame,
    asked: Asked,
    /// How the log changed the arguments that were taken from it.
    altered: Option<&'static str>,
    answer: Option<Answer>,
    cause: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    /// A call in the log, which stands for all the other fields.
    call: String,
    /// A name, or `upstream/tool`.
    tool: String,
    arguments: String,
    /// A key or a person.
    caller: String,
    groups: String,
    after: String,
}

struct Answer {
    explanation: Explanation,
    caller: Caller,
    /// Whether a freeze would stop the call, whatever the rules say.
    is_frozen: bool,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(asked): Query<Asked>) -> Result<Response> {
    let call = if asked.call.is_empty() { None } else { Some(visit.console.call(&visit.who, &asked.call).await?) };
    let (altered, asked) = (call.as_ref().and_then(Row::altered), call.as_ref().map_or(asked, Asked::of));
    let answer = if asked.tool.trim().is_empty() { Ok(None) } else { answer(&visit, &asked, call).await.map(Some) };
    let (status, answer, cause) = match answer {
        Ok(answer) => (StatusCode::OK, answer, None),
        Err(Problem(status, cause)) => (status, None, Some(cause)),
    };
    let frame = visit.frame("Explain").await?;
    Ok((status, draw(move || ExplainPage { frame, asked, altered, answer, cause }).await?).into_response())
}

async fn answer(visit: &Visit, asked: &Asked, call: Option<Row>) -> Result<Answer> {
    let arguments = filled(&asked.arguments).unwrap_or_else(|| "{}".into());
    explain::check_arguments(&arguments)
        .map_err(|fault| Problem::invalid(format!("the arguments can't be judged: {fault}")))?;
    let pin = tool(ask!(visit, Action::ListTools { upstream: None }, Tools), asked.tool.trim())?;
    let mut caller = match (call, filled(&asked.caller)) {
        (Some(call), _) => call.caller(),
        (None, Some(name)) => caller(visit, name).await?,
        (None, None) => Caller::agent("agent"),
    };
    caller.groups.extend(listed(&asked.groups));
    let (config, after) = (visit.console.gateway.config(), listed(&asked.after));
    let freezes = limit::frozen(&visit.console.gateway.services().store).await?;
    let judge = move || {
        let tool = Tool::parse(&pin.definition);
        let question = Question {
            upstream: Upstream::name_in(&pin.upstream),
            name: &pin.name,
            tool: tool.as_ref(),
            pin: Some(&pin),
            arguments: &arguments,
            caller: &caller,
            at: chrono::Utc::now(),
            after: &after,
        };
        let explanation = explain::explain(&config, &question);
        let is_frozen = explanation.call_class != Class::Read
            && freezes.iter().any(|freeze| freeze.scope.has_call(&caller.key, caller.person(), question.upstream));
        Answer { explanation, caller, is_frozen }
    };
    tokio::task::spawn_blocking(judge).await.map_err(Problem::unavailable)
}

/// The one listed tool that `wanted` names.
fn tool(mut pins: Vec<Pin>, wanted: &str) -> Result<Pin> {
    pins.retain(|pin| pin.listed);
    let whole = |pin: &Pin| format!("{}/{}", Upstream::name_in(&pin.upstream), pin.name);
    let mut found = pins.iter().filter(|pin| pin.name == wanted || whole(pin) == wanted);
    let Some(first) = found.next() else {
        let nearest = text::nearest(wanted, pins.iter().map(|pin| pin.name.as_str()));
        let hint = nearest.map(|nearest| format!("; the nearest is `{nearest}`")).unwrap_or_default();
        return Err(Problem::missing(format!("no upstream has listed a tool named `{wanted}`{hint}")));
    };
    match found.map(whole).find(|other| *other != whole(first)) {
        Some(other) => {
            Err(Problem::invalid(format!("this tool is on several upstreams; write `{}` or `{other}`", whole(first))))
        }
        None => Ok(first.clone()),
    }
}

/// A key as it is now, or else a key or a person as of their last call. Someone with a limited view may ask only about
/// callers whose calls they see.
async fn caller(visit: &Visit, name: String) -> Result<Caller> {
    if let Some((holder, _)) = visit.console.gateway.services().keys.named(&name)
        && !visit.who.view.is_limited()
    {
        return Ok(holder.caller.clone());
    }
    for (key, owner) in [(Some(name.clone()), None), (None, Some(name.clone()))] {
        let query = audit::Query { key, owner, ..Default::default() };
        if let Some(call) = visit.console.newest_call(&visit.who, query, Some(SEARCH_FOR)).await? {
            return Ok(call.caller());
        }
    }
    Err(Problem::missing(format!("no key or person named `{name}` has called lately; give their groups instead")))
}

impl Asked {
    fn of(call: &Row) -> Self {
        let tool = format!("{}/{}", call.upstream, call.tool.as_deref().unwrap_or_default());
        Self { tool, arguments: call.arguments_text().into(), caller: call.key.clone(), ..Self::default() }
    }
}

impl Answer {
    fn tone(&self) -> &'static str {
        match self.explanation.decision {
            "allow" => "good",
            "approve" => "warn",
            _ => "bad",
        }
    }
}
