//! Which upstream a resource's URI belongs to.
//!
//! Results link to resources, and results are never changed, so a URI stays as it is wherever that is clear. One that
//! two upstreams claim is listed in a qualified form, which names its upstream.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::catalog::{Catalog, Item};
use super::ids;
use super::listing::Section;
use super::visit::View;
use crate::config::{Endpoint, Upstream};
use crate::pipeline::Refusal;
use crate::wire::json;

/// With no `//`, so that no client normalises the URI inside.
pub const QUALIFIED: &str = "tidegate:";
/// Hosts know an app's view by its scheme.
const VIEW: &str = "ui://";
const QUALIFIED_VIEW: &str = "ui://tidegate/";
/// Where a tool's definition names its view.
const VIEW_PATHS: [&[&str]; 3] =
    [&["_meta", "ui", "resourceUri"], &["_meta", "ui/resourceUri"], &["_meta", "openai/outputTemplate"]];

pub enum Owner {
    /// With its own URI.
    One(Arc<Upstream>, String),
    /// The qualified URIs that could be meant, if any.
    Unclear(Vec<String>),
}

pub fn qualify(upstream: &str, uri: &str) -> String {
    match uri.strip_prefix(VIEW) {
        Some(rest) => format!("{QUALIFIED_VIEW}{upstream}/{rest}"),
        None => format!("{QUALIFIED}{upstream}/{uri}"),
    }
}

pub async fn owner(view: &View, uri: &str) -> Result<Owner, Refusal> {
    let own = |upstream: &Arc<Upstream>| Ok(Owner::One(upstream.clone(), uri.to_owned()));
    if let Some((upstream, uri)) = unqualify(view.endpoint(), uri) {
        return Ok(Owner::One(upstream.clone(), uri));
    }
    if let [sole] = &view.endpoint().upstreams[..] {
        return own(sole);
    }
    let (resources, templates) =
        tokio::try_join!(Catalog::of(view, Section::Resources), Catalog::of(view, Section::Templates))?;
    let mut listing = claimants(&resources, |item| item.name == uri);
    listing.extend(claimants(&templates, |item| item.name == uri));
    if listing.is_empty() && uri.starts_with(VIEW) {
        let tools = Catalog::of(view, Section::Tools).await?;
        listing = claimants(&tools, |item| views(item).any(|named| named == uri));
    }
    let linked = view.shared.links.get(&ids::hash((view.client.key(), uri)));
    let linked = linked
        .filter(|name| view.endpoint().upstream(name).is_some() && (listing.is_empty() || listing.contains(name)));
    let has_scheme = |item: &Item<'_>| item.name.split(':').next() == uri.split(':').next();
    let serving = resources
        .offers
        .iter()
        .filter(|(_, offer)| offer.greeting.as_ref().is_some_and(|it| it.declares(&["resources"])));
    let serving: BTreeSet<_> = serving.map(|(upstream, _)| upstream.name.clone()).collect();
    // From the surest evidence to the least sure.
    let candidates = [
        linked.into_iter().collect(),
        listing,
        claimants(&templates, |item| expands_to(item.name, uri)),
        &claimants(&resources, has_scheme) | &claimants(&templates, has_scheme),
        if serving.len() == 1 { serving } else { BTreeSet::new() },
    ];
    let names = candidates.into_iter().find(|names| !names.is_empty()).unwrap_or_default();
    match names.first().and_then(|name| view.endpoint().upstream(name)).filter(|_| names.len() == 1) {
        Some(upstream) => own(upstream),
        None => Ok(Owner::Unclear(names.iter().map(|name| qualify(name, uri)).collect())),
    }
}

/// The text of each resource or template, with a qualified URI where another upstream claims the same.
pub fn resource_texts(section: Section, items: &[Item<'_>]) -> Vec<String> {
    let claims = Claims::of(items.iter().map(|item| (item.name, item)));
    let overlaps = |item: &Item<'_>| {
        let (own, is_other) =
            (literal_start(item.name), |other: &&Item<'_>| !Arc::ptr_eq(other.upstream, item.upstream));
        let mut others = items.iter().filter(is_other).map(|other| literal_start(other.name));
        others.any(|other| other.starts_with(own) || own.starts_with(other))
    };
    let text = |item: &Item<'_>| {
        let is_shared = if section == Section::Templates { overlaps(item) } else { claims.is_shared(item.name) };
        let qualified =
            || json::set(item.text, &[section.members().1], &json::quote(&qualify(&item.upstream.name, item.name)));
        is_shared.then(qualified).flatten().unwrap_or_else(|| item.text.to_owned())
    };
    items.iter().map(text).collect()
}

/// The definition of each of `tools`, with a qualified view where another upstream's tool names the same.
pub fn tool_texts(catalog: &Catalog<'_>, tools: &[Item<'_>]) -> Vec<String> {
    let all = if tools.iter().any(|tool| views(tool).next().is_some()) { catalog.all() } else { Vec::new() };
    let claims = Claims::of(all.iter().flat_map(|tool| views(tool).map(move |view| (view, tool))));
    let text = |tool: &Item<'_>| {
        let mut text = catalog.definition(tool);
        for view in views(tool).filter(|view| claims.is_shared(view)) {
            for path in VIEW_PATHS {
                if json::at(&text, path).and_then(json::string).as_deref() == Some(view) {
                    text = json::set(&text, path, &json::quote(&qualify(&tool.upstream.name, view))).unwrap_or(text);
                }
            }
        }
        text
    };
    tools.iter().map(text).collect()
}

/// The `ui://` resources that show a tool's results in an app.
pub fn views<'a>(tool: &Item<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    tool.known().into_iter().flat_map(|known| known.tool.templates())
}

/// For each URI, the one upstream that claims it, or `None` if several do.
struct Claims<'a>(HashMap<&'a str, Option<&'a str>>);

impl<'a> Claims<'a> {
    fn of<'b: 'a>(claims: impl Iterator<Item = (&'a str, &'a Item<'b>)>) -> Self {
        let mut all = HashMap::new();
        for (uri, item) in claims {
            let upstream = Some(item.upstream.name.as_str());
            let sole = all.entry(uri).or_insert(upstream);
            *sole = sole.filter(|_| *sole == upstream);
        }
        Self(all)
    }

    fn is_shared(&self, uri: &str) -> bool {
        self.0.get(uri) == Some(&None)
    }
}

fn claimants(catalog: &Catalog<'_>, claims: impl Fn(&Item<'_>) -> bool) -> BTreeSet<String> {
    let all = catalog.all();
    all.iter().filter(|item| claims(item) && catalog.shows(item)).map(|item| item.upstream.name.clone()).collect()
}

fn unqualify<'a>(endpoint: &'a Endpoint, uri: &str) -> Option<(&'a Arc<Upstream>, String)> {
    let (scheme, rest) = match uri.strip_prefix(QUALIFIED_VIEW) {
        Some(rest) => (VIEW, rest),
        None => ("", uri.strip_prefix(QUALIFIED)?),
    };
    let (upstream, own) = rest.split_once('/')?;
    Some((endpoint.upstream(upstream)?, format!("{scheme}{own}")))
}

fn literal_start(template: &str) -> &str {
    template.split('{').next().unwrap_or_default()
}

/// Whether the URI has the template's literal parts in order. Any text may stand for an expression.
fn expands_to(template: &str, uri: &str) -> bool {
    let Some(mut rest) = uri.strip_prefix(literal_start(template)) else { return false };
    let mut literals = Vec::new();
    literals.extend(template.split('{').skip(1).map(|part| part.split_once('}').map_or("", |(_, literal)| literal)));
    let Some(last) = literals.pop() else { return rest.is_empty() };
    for literal in literals {
        let Some((_, after)) = rest.split_once(literal) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}
