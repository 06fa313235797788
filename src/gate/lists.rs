//! Taking out of a list what its caller may not see.

use std::collections::HashSet;

use super::judge::standing;
use super::tools::Known;
use super::{Call, Gate, Refusal};
use crate::catalog::Tool;
use crate::mcp::Method;
use crate::policy::Target;
use crate::shape::lists;
use crate::wire::json;

impl Gate {
    /// `None` if the response stays as it is.
    pub async fn filter_list(&self, call: &Call, response: &str) -> Result<Option<String>, Refusal> {
        let policy = &call.config.policy;
        let hides = |target: Target<'_>| policy.hides_target(&call.upstream().name, target, call.caller());
        let filtered = match call.answers() {
            Method::TasksList => return self.filter_tasks(call, response).await,
            _ if call.observes() => return Ok(None),
            Method::ToolsList => self.filter_tools(call, response).await?,
            _ if !policy.hides_any() => return Ok(None),
            Method::PromptsList => {
                lists::filter(response, "prompts", |item| !hides(Target::Prompt(&named(item, "name"))))
            }
            Method::ResourcesList => {
                lists::filter(response, "resources", |item| !hides(Target::Resource(&named(item, "uri"))))
            }
            _ => lists::filter(response, "resourceTemplates", |item| {
                !hides(Target::Resource(&named(item, "uriTemplate")))
            }),
        };
        // Another caller may be shown less, so no shared cache may keep even a list that is whole.
        Ok(filtered.or_else(|| policy.hides_any().then(|| lists::make_private(response))?))
    }

    async fn filter_tools(&self, call: &Call, response: &str) -> Result<Option<String>, Refusal> {
        let (policy, list) = (&call.config.policy, self.tools.last(call));
        if !(policy.hides_any() || policy.pins_any() || call.config.file.pin || call.upstream().pin) {
            return Ok(None);
        }
        let listed = list.iter().flat_map(|list| list.iter());
        let unaccepted: Vec<_> = listed.filter(|known| known.is_changed()).collect();
        if !unaccepted.is_empty() {
            self.review_pins(call, &unaccepted).await?;
        }
        Ok(lists::filter(response, "tools", |item| {
            let Some(tool) = Tool::parse(item) else { return false };
            let known =
                list.as_ref().and_then(|list| list.get(&tool.name)).filter(|known| known.tool.digest == tool.digest);
            shows(call, &tool.name, known.map(AsRef::as_ref))
        }))
    }

    async fn filter_tasks(&self, call: &Call, response: &str) -> Result<Option<String>, Refusal> {
        let mut own = HashSet::new();
        for task in json::at(response, &["result", "tasks"]).and_then(json::items).unwrap_or_default() {
            let id = named(task, "taskId");
            if self.own_task(call, &id).await?.is_some() {
                own.insert(id);
            }
        }
        Ok(lists::filter(response, "tasks", |task| own.contains(&named(task, "taskId"))))
    }
}

/// Whether the caller is shown this tool.
pub(super) fn shows(call: &Call, name: &str, known: Option<&Known>) -> bool {
    let (class, withheld) = standing(call, name, known);
    !withheld && !call.config.policy.hides(&call.upstream().name, name, class, call.caller())
}

fn named(item: &str, key: &str) -> String {
    json::at(item, &[key]).and_then(json::string).unwrap_or_default().into_owned()
}
