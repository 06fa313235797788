//! Identifying: which tool a call is about, its definition and its class.

use std::sync::Arc;
use std::time::Instant;

use super::call::Call;
use super::filter;
use super::halt::{Halt, Wait};
use super::listing::{Lister, Lookup};
use super::ownership::Ownership;
use super::record::Record;
use super::refusal::Refusal;
use super::route::Routed;
use super::services::Services;
use crate::audit::Note;
use crate::catalog::Tool;
use crate::config::names;
use crate::mcp::Method;
use crate::text;
use crate::tools::{Known, Status};
use crate::wire::json;

pub struct Identifier {
    lister: Arc<Lister>,
    ownership: Ownership,
}

pub struct Identified<'a> {
    pub routed: Routed<'a>,
    /// The tool that is called, or whose result may come for a task or on a resumed stream.
    pub tool: Option<ToolInfo<'a>>,
}

pub struct ToolInfo<'a> {
    pub name: std::borrow::Cow<'a, str>,
    /// `None` if the upstream does not list the tool.
    pub known: Option<Arc<Known>>,
    pub status: Status,
    /// Why the upstream gave no list, if that is why there is no definition.
    pub unlistable: Option<String>,
}

impl ToolInfo<'_> {
    pub fn definition(&self) -> Option<&Tool> {
        self.known.as_deref().map(|known| &known.tool)
    }
}

impl Identifier {
    pub fn new(services: &Services, lister: &Arc<Lister>) -> Self {
        Self { lister: lister.clone(), ownership: Ownership::new(&services.store) }
    }

    /// A call that was approved at `approved_at` is identified by a list from after that, in case its tool has changed.
    pub async fn identify<'a>(
        &self,
        routed: Routed<'a>,
        approved_at: Option<Instant>,
        record: &mut Record,
    ) -> Result<Identified<'a>, Halt> {
        let call = routed.call;
        record.notes.clear();
        record.notes.extend(
            call.request.query.iter().map(|query| Note::Query { query: call.config.masker.text(query).into() }),
        );
        let name = match call.method() {
            Method::ToolsCall => call.subject().map(Into::into),
            Method::Get => call.resumes.as_ref().and_then(|origin| origin.tool.as_deref()).map(Into::into),
            method if method == Method::Listen || method.names_a_task() => {
                Box::pin(self.tool_of_task(call)).await?.map(Into::into)
            }
            _ => None,
        };
        let Some(name): Option<std::borrow::Cow<'_, str>> = name else { return Ok(Identified { routed, tool: None }) };

        let waited = record.waited;
        let (known, unlistable) = match self.lister.find(&routed, &name, approved_at, record).await? {
            Lookup::Found(known) => (Some(known), None),
            Lookup::Absent => (None, None),
            Lookup::Unlistable(cause) => (None, Some(cause)),
        };
        if record.waited != waited && routed.routes.replaced.is_cancelled() {
            return Err(Halt::Wait(Wait::Nothing));
        }
        let status = |known: Option<&Known>| Status::of(&call.config, call.upstream(), &name, known);
        if let Some(known) = known.as_ref().filter(|known| !known.is_accepted()) {
            let Status { class, withheld, .. } = status(Some(known));
            if withheld || class > known.tool.class() {
                self.lister.tools.recheck(call.upstream(), &[known]).await?;
            }
        }
        let tool = ToolInfo { status: status(known.as_deref()), name, known, unlistable };
        if call.method() == Method::ToolsCall {
            self.check_callable(call, &tool, record)?;
        }
        Ok(Identified { routed, tool: Some(tool) })
    }

    /// Refuses a tool that is unlisted, hidden or withheld.
    fn check_callable(&self, call: &Call, tool: &ToolInfo<'_>, record: &mut Record) -> Result<(), Refusal> {
        let (policy, upstream) = (&call.config.policy, &call.upstream().name);
        record.known.clone_from(&tool.known);
        match &tool.known {
            Some(known) => known.report_schema(upstream),
            None if tool.unlistable.is_some() || policy.expects_unlisted(upstream, &tool.name, call.caller()) => {}
            None => {
                let nearest = self.nearest(call, &tool.name);
                record.notes.push(Note::UnknownTool { nearest: nearest.clone() });
                record.enforce(call, Refusal::UnknownTool { nearest, hidden: false })?;
            }
        }
        record.class = Some(tool.status.class);
        if policy.hides(upstream, &tool.name, tool.status.class, call.caller()) {
            record.enforce(call, Refusal::UnknownTool { nearest: self.nearest(call, &tool.name), hidden: true })
        } else if tool.status.withheld {
            record.enforce(call, Refusal::Withheld)
        } else {
            Ok(())
        }
    }

    /// The most similar name among the tools that the caller is shown.
    fn nearest(&self, call: &Call, name: &str) -> Option<String> {
        let list = self.lister.tools.view(&call.request).last()?;
        let (upstream, overrides) = (&call.upstream().name, call.config.overrides(&call.upstream().name));
        let shown = filter::shown_tools(&call.config, &call.request, &list).map(|own| overrides.shown_name(own));
        let nearest = text::nearest(overrides.shown_name(name), shown)?;
        Some(if call.via.endpoint.is_some() { names::merged(upstream, nearest) } else { nearest.to_owned() })
    }

    /// Checks that the tasks which the request names are the caller's, and gives the tool whose result may come.
    async fn tool_of_task(&self, call: &Call) -> Result<Option<String>, Refusal> {
        let listened = call.at(&["params", "notifications", "taskIds"]).and_then(json::items);
        for id in listened.unwrap_or_default() {
            self.ownership.task(call, &json::string(id).unwrap_or_default()).await?.ok_or(Refusal::ForeignTask)?;
        }
        let Some(id) = call.subject() else { return Ok(None) };
        let task = self.ownership.task(call, id).await?.ok_or(Refusal::ForeignTask)?;
        Ok(Some(task.tool).filter(|tool| !tool.is_empty()))
    }
}
