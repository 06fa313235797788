//! Taking out of a list what its caller may not see.

use super::call::Call;
use super::ownership::Ownership;
use super::refusal::Refusal;
use crate::config::{Config, Mode, ToolOverrides, Upstream};
use crate::mcp::Method;
use crate::policy::Target;
use crate::principal::Caller;
use crate::tools::{Known, List, Status, Tools};
use crate::truncate::lists::{Named, Page};
use crate::upstream::Request;
use crate::wire::json;

/// Whether some caller may be shown fewer tools than the upstream lists.
pub fn filters_tools(call: &Call) -> bool {
    let Config { policy, file, .. } = &*call.config;
    !call.is_observed()
        && (policy.hides_any() || policy.denies_any_tool() || policy.pins_any() || file.pin || call.upstream().pin)
}

/// The names in `list` that the sender of `request` is shown.
pub fn shown_tools<'a>(config: &'a Config, request: &'a Request, list: &'a List) -> impl Iterator<Item = &'a str> {
    let upstream = config.upstreams.get(&request.upstream.name).unwrap_or(&request.upstream);
    let caller = &request.identity.caller;
    let is_shown = move |known: &&std::sync::Arc<Known>| shows(config, upstream, caller, &known.tool.name, Some(known));
    list.iter().filter(is_shown).map(|known| known.tool.name.as_str())
}

/// `None` if the page stays as it is.
pub async fn filter(call: &Call, page: &Page, tools: &Tools, ownership: &Ownership) -> Result<Option<Page>, Refusal> {
    let (policy, upstream) = (&call.config.policy, &call.upstream().name);
    let naming_key = call.answers().listed().map_or("", |(_, key)| key);
    let names =
        || page.items().iter().map(|item| json::at(item, &[naming_key]).and_then(json::string).unwrap_or_default());
    let list = tools.view(&call.request).last();
    let overrides = call.config.overrides(upstream);
    let overrides_tools = call.answers() == Method::ToolsList && !overrides.is_empty();
    let filtered = match call.answers() {
        Method::TasksList => {
            let mut own = Vec::new();
            for id in names().collect::<Vec<_>>() {
                own.push(ownership.task(call, &id).await?.is_some());
            }
            return Ok(page.filter(own.into_iter()));
        }
        _ if !filters_tools(call) && !overrides_tools => return Ok(None),
        Method::ToolsList => {
            let unaccepted: Vec<_> =
                list.iter().flat_map(|list| list.iter()).filter(|known| !known.is_accepted()).collect();
            tools.recheck(call.upstream(), &unaccepted).await?;
            let is_shown = |Named { name, digest }: &Named| {
                let known = list.as_ref().and_then(|list| list.get(name)).filter(|known| known.tool.digest == *digest);
                shows(&call.config, call.upstream(), call.caller(), name, known.map(AsRef::as_ref))
            };
            page.filter(page.items().tools().iter().map(|tool| tool.as_ref().is_some_and(is_shown)))
        }
        Method::PromptsList => {
            page.filter(names().map(|name| !policy.hides_target(upstream, Target::Prompt(&name), call.caller())))
        }
        _ => page.filter(names().map(|uri| !policy.hides_target(upstream, Target::Resource(&uri), call.caller()))),
    };
    // Another caller may be shown less, so no shared cache may keep even a list that is whole.
    let differs = policy.hides_any() || policy.denies_any_tool();
    let filtered = filtered.or_else(|| differs.then(|| page.make_private())?);
    Ok(overrides_tools.then(|| overridden(filtered.as_ref().unwrap_or(page), overrides)).flatten().or(filtered))
}

fn overridden(page: &Page, overrides: &ToolOverrides) -> Option<Page> {
    let shown = |definition: &str| {
        let name = json::at(definition, &["name"]).and_then(json::string);
        name.and_then(|name| overrides.get(&name)).map_or_else(|| definition.to_owned(), |it| it.apply(definition))
    };
    let (frame, hole, _) = page.parts();
    let list = format!("[{}]", page.items().iter().map(shown).collect::<Vec<_>>().join(","));
    Page::read(&json::splice(frame, hole, &list)?, "tools", &[])
}

/// Whether the tool with this name of its own is in the caller's lists, on any path.
pub fn shows(config: &Config, upstream: &Upstream, caller: &Caller, name: &str, known: Option<&Known>) -> bool {
    let is_usable = || {
        let (policy, Status { class, withheld, .. }) = (&config.policy, Status::of(config, upstream, name, known));
        let is_denied = |known: &Known| !policy.may_use(&upstream.name, &known.tool, class, caller);
        !(withheld
            || policy.hides(&upstream.name, name, class, caller)
            || policy.denies_any_tool() && known.is_some_and(is_denied))
    };
    !config.overrides(&upstream.name).is_shadowed(name) && (config.file.mode == Mode::Observe || is_usable())
}
